// Conveniences. Every page works without them.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Headings can stay in view only in a table that does not have to scroll sideways.
for (const box of all(".scroll")) {
  const table = box.firstElementChild;
  const check = () => box.classList.toggle("fits", table.scrollWidth <= box.clientWidth);
  new ResizeObserver(check).observe(box);
}

// A form shows and sends only the fields that apply.
for (const group of all("[data-when]")) {
  const update = () => {
    const value = new FormData(group.form).get(group.dataset.when) ?? "";
    group.hidden = group.disabled = !group.dataset.is.split(" ").includes(value);
  };
  group.form.addEventListener("change", update);
  update();
}

// A double click sends a form once.
for (const form of all("form[method=post]")) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < 2000) event.preventDefault();
    else sentAt = event.timeStamp;
  });
}

// Browsers offer the clipboard only over HTTPS and on localhost.
for (const lines of navigator.clipboard ? all("pre") : []) {
  const button = document.createElement("button");
  Object.assign(button, { type: "button", className: "quiet copy", ariaLabel: "Copy" });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(lines.textContent);
    button.ariaLabel = "Copied";
  });
  lines.prepend(button);
}

// A chart gives one day's values under it, for the pointer, a finger and the arrow keys.
for (const chart of all(".chart")) {
  const bars = all("[data-at]", chart);
  const places = [...new Set(bars.map((bar) => Number(bar.dataset.at)))].sort((a, b) => a - b);
  const readout = chart.querySelector(".readout");
  let current = -1;

  const show = (index) => {
    if (index === current || !(index in places)) return;
    current = index;
    const chosen = bars.filter((bar) => Number(bar.dataset.at) === places[index]);
    for (const bar of bars) bar.classList.toggle("dimmed", !chosen.includes(bar));
    readout.replaceChildren(...chosen.map((bar) => {
      const line = document.createElement("a");
      if (bar.hasAttribute("href")) line.href = bar.getAttribute("href");
      line.textContent = bar.querySelector("title").textContent;
      return line;
    }));
  };
  const showNearest = (event) => {
    const plot = event.target.closest("svg")?.getBoundingClientRect();
    if (!plot) return;
    const distances = places.map((place) => Math.abs(place - (100 * (event.clientX - plot.left)) / plot.width));
    show(distances.indexOf(Math.min(...distances)));
  };

  Object.assign(chart, { tabIndex: 0, role: "group", ariaLabel: "Chart. The arrow keys give each day's values." });
  chart.addEventListener("pointerdown", showNearest);
  // A finger cannot hover, so its tap gives the values, and the links are among them.
  chart.addEventListener("click", (event) => event.pointerType === "touch" && event.target.closest("svg") && event.preventDefault());
  chart.addEventListener("focus", () => current < 0 && show(places.length - 1));
  chart.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: places.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    show(next);
  });
}
