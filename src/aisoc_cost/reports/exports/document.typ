#let report = json(bytes(sys.inputs.document))
#let grey = luma(90)

#set document(title: report.title)
#set text(font: ("Inter", "Noto Sans", "DejaVu Sans", "Libertinus Serif"), size: 9.5pt)
#set page(
  paper: "a4",
  margin: (x: 2cm, top: 2.6cm, bottom: 2cm),
  header: text(10pt, grey, weight: "bold", report.sender),
  footer: context text(8pt, grey)[#report.title #h(1fr) #counter(page).display("1 / 1", both: true)],
)
#set table(stroke: (_, row) => (bottom: 0.5pt + luma(if row == 0 { 120 } else { 220 })), inset: (x: 5pt, y: 6pt))
#show heading: set block(above: 1.7em, below: 0.7em)
// An id can be 200 characters with no space at which to break.
#show regex("[!-~]{32,}"): word => word.text.clusters().map(box).join()

= #report.title
#text(grey, report.subtitle)

#if report.answer != "" {
  block(width: 100%, fill: luma(244), inset: 12pt, radius: 4pt, above: 1.5em, {
    text(14pt, weight: "bold", report.answer)
    for note in report.notes { block(above: 0.9em, text(grey, note)) }
  })
}

#for section in report.sections [
  #let is_number(column) = section.numbers_from != none and column >= section.numbers_from
  #let width(column) = if column == section.wide_column { 3fr } else if is_number(column) { auto } else { 1.4fr }
  == #section.title
  #table(
    columns: range(section.header.len()).map(width),
    align: (column, _) => if is_number(column) { right } else { left },
    inset: (column, _) => (left: if is_number(column) { 16pt } else { 5pt }, right: 5pt, y: 6pt),
    table.header(..section.header.map(name => text(8pt, grey, weight: "bold", name))),
    ..section.rows.flatten(),
    ..section.total.map(strong),
  )
  #text(8pt, grey, section.remark)
]
