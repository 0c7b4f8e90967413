#let report = json(bytes(sys.inputs.document))
#let grey = luma(90)

#set document(title: report.title)
#set text(font: ("Inter", "Noto Sans", "DejaVu Sans", "Libertinus Serif"), size: 9.5pt)
#set page(paper: "a4", margin: 2cm, footer: context text(8pt, grey)[aisoc-cost #h(1fr) #counter(page).display("1 / 1", both: true)])
#set table(stroke: (_, row) => (bottom: 0.5pt + luma(if row == 0 { 120 } else { 220 })), inset: (x: 5pt, y: 6pt))
#show heading: set block(above: 1.7em, below: 0.7em)
// An id can be 200 characters with no space at which to break.
#show regex("[!-~]{32,}"): word => word.text.clusters().map(box).join()

= #report.title
#text(grey, report.subtitle)

#for section in report.sections [
  == #section.title
  #table(
    columns: range(section.header.len()).map(column => if column == section.wide_column { 3fr } else { 1.4fr }),
    align: (column, _) => if section.numbers_from != none and column >= section.numbers_from { right } else { left },
    table.header(..section.header.map(name => text(8pt, grey, weight: "bold", name))),
    ..section.rows.flatten(),
  )
  #text(8pt, grey, section.remark)
]
