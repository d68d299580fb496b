// The report's style sheet. Letters tell candidates apart; colour only picks out the two that matter most.
#pragma once

namespace brinco::plan::report {

inline constexpr char kStyle[] = R"css(
:root {
  color-scheme: light dark;
  --paper: #fbfaf8; --raised: #fff; --sunken: #f2f0ec; --line: #e2dfd8; --ink: #1b1c20; --muted: #63646b;
  --best: #1764c0; --best-tint: #edf3fb; --lookup: #b85c00; --other: #8a8c94; --bad: #b3261e;
  font: 100%/1.5 Inter, system-ui, -apple-system, "Segoe UI", Roboto, sans-serif;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --paper: #141518; --raised: #1b1d21; --sunken: #24262b; --line: #2f3238; --ink: #e9e8e4; --muted: #a0a2a9;
    --best: #6cb0ff; --best-tint: #19222e; --lookup: #f5a742; --other: #7f838d; --bad: #ff9a91;
  }
}
* { box-sizing: border-box; margin: 0; min-width: 0; }
body { background: var(--paper); color: var(--ink); overflow-wrap: anywhere; }
main { max-width: 66rem; margin: auto; padding: 4rem 1.5rem 5rem; }
section { margin-top: 3.5rem; }
h1 { margin-top: .5rem; font-size: 2rem; font-weight: 650; letter-spacing: -.03em; line-height: 1.2; }
h2 { font-size: 1.25rem; font-weight: 650; letter-spacing: -.02em; }
h3 { font-size: .9375rem; font-weight: 600; }
small { display: block; color: var(--muted); font-size: .75rem; font-weight: 400; letter-spacing: 0; }
pre { margin-top: .5rem; padding: .75rem 1rem; border-radius: .5rem; background: var(--sunken); white-space: pre-wrap; }
code { font: .8125rem ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace; user-select: all; }
.eyebrow, #verdict h2 { font-size: .6875rem; font-weight: 600; letter-spacing: .08em; text-transform: uppercase; }
.eyebrow, .introduction, .note, .aside, dt, figcaption p { color: var(--muted); }
.aside { margin-left: .125em; font-weight: 400; white-space: nowrap; }
.introduction { max-width: 46rem; margin-block: .25rem 1.25rem; font-size: .9375rem; }
.note { max-width: 46rem; margin-top: .625rem; font-size: .8125rem; }
.banner { padding: .75rem 1rem; border: 1px dashed var(--lookup); border-radius: .75rem; font-size: .9375rem; }

.best { --mark: var(--best); --fill: var(--best); --letter: var(--paper); }
.lookup { --mark: var(--lookup); --fill: var(--paper); --letter: var(--lookup); }
.other, .format { --mark: var(--other); --fill: var(--paper); --letter: var(--ink); }
.target { --mark: var(--ink); --fill: var(--ink); --letter: var(--paper); }
.name { display: flex; gap: .625rem; align-items: baseline; }
.mark { flex: none; min-width: 1.25rem; padding-inline: .125rem; border-radius: .3125rem; text-align: center; }
.mark { background: var(--fill); color: var(--letter); font-size: .6875rem; font-weight: 600; line-height: 1.125rem; }
.mark:not(:empty) { border: 1px solid var(--mark); }
.tags { display: block; margin-left: 1.875rem; }
.tag { padding: .0625rem .4375rem; border: 1px solid; border-radius: 1rem; color: var(--muted); white-space: nowrap; }
.tag { font-size: .6875rem; font-weight: 500; letter-spacing: 0; }
:is(h2, h3) .tag { margin-left: .25rem; vertical-align: .2em; }
.tag.best { color: var(--best); }
.tag.warning { color: var(--bad); }
.tag.estimate { border-style: dashed; color: var(--lookup); }

#verdict { margin-top: 1.75rem; padding: 1.75rem 2rem 2rem; border: 1px solid var(--line); border-radius: 1rem; }
#verdict { background: var(--raised); }
#verdict h2 { color: var(--best); }
#verdict > p { max-width: 54rem; margin-top: .375rem; line-height: 1.6; }
#verdict strong { display: block; margin-bottom: .5rem; font-size: 1.375em; font-weight: 600; line-height: 1.3; }
.figures { display: grid; grid-template-columns: repeat(4, 1fr); gap: 1rem 1.5rem; margin-block: 1.5rem; }
.figures { padding-top: 1.5rem; border-top: 1px solid var(--line); }
.figures dt { font-size: .8125rem; }
.figures dd { font-size: 1.75rem; font-weight: 600; letter-spacing: -.03em; line-height: 1.3; }
.figures div:first-child dd { color: var(--best); }

table { width: 100%; border-collapse: collapse; font-size: .875rem; }
table + pre { margin-top: 1rem; }
th, td { padding: .5625rem .75rem; border-bottom: 1px solid var(--line); text-align: right; vertical-align: baseline; }
td { font-variant-numeric: tabular-nums; white-space: nowrap; }
th { font-weight: 500; }
th:first-child { width: 36%; text-align: left; }
thead th { border-color: var(--other); color: var(--muted); font-size: .75rem; white-space: nowrap; }
td.remark { color: var(--muted); font-size: .8125rem; text-align: left; white-space: normal; }
.chosen { background: var(--best-tint); }
.chosen td { font-weight: 600; }

.key { columns: 19rem; column-gap: 2rem; padding: 0; font-size: .8125rem; list-style: none; }
.key li { padding-block: .1875rem; break-inside: avoid; }
.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 2.5rem 3rem; margin-top: 1.75rem; }
figure { display: flex; flex-direction: column; gap: .875rem; justify-content: space-between; }
figcaption p { font-size: .8125rem; }
svg { width: 100%; overflow: visible; fill: none; font-size: 10px; stroke-linecap: round; stroke-linejoin: round; }
text { fill: var(--muted); font-variant-numeric: tabular-nums; }
.centre, .letter { text-anchor: middle; }
.tick { text-anchor: end; }
.tick, .letter { dominant-baseline: central; }
.letter { fill: var(--letter); font-size: 9.5px; font-weight: 600; }
.value { fill: var(--ink); }
.grid { stroke: var(--line); stroke-width: .75; }
.axis { stroke: var(--other); stroke-width: .75; }
.rule { stroke: var(--ink); stroke-dasharray: 3 3; stroke-width: .75; }
path.limit { stroke: var(--bad); }
text.limit { fill: var(--bad); }
.line, .interval, .leader, .pointer, .badge, circle { stroke: var(--mark); }
.leader { stroke-dasharray: .5 2; stroke-width: .75; }
.pointer { stroke-width: .75; }
.interval { opacity: .45; stroke-width: 2.5; }
:is(.best, .target) .line { stroke-width: 2; }
.lookup .line { stroke-width: 1.5; }
.format .line, .format .badge { stroke-dasharray: 3 2.5; }
circle { fill: var(--mark); stroke-width: .75; }
.other .line ~ circle, .format .line ~ circle { r: 1px; }
.format circle { fill: var(--paper); stroke-width: 1.25; }
.badge { fill: var(--fill); stroke-width: .75; }
.bar { fill: var(--mark); opacity: .85; }
svg:has(.series:hover) .series:not(:hover) { opacity: .3; }

.facts { font-size: .875rem; }
.facts div { display: grid; grid-template-columns: 12rem 1fr; padding-block: .4375rem; }
.facts div { border-top: 1px solid var(--line); }
.notes { max-width: 46rem; margin-top: 1rem; padding-left: 1.125rem; font-size: .875rem; }
.notes li + li { margin-top: .25rem; }

@media screen and (max-width: 60rem) {
  .figures { grid-template-columns: 1fr 1fr; }
  thead { display: none; }
  table, tbody, th, td { display: block; }
  tr { display: grid; grid-template-columns: repeat(3, 1fr); gap: .5rem; margin-inline: -.5rem; }
  tr { padding: .875rem .5rem; border-top: 1px solid var(--line); }
  th, td { padding: 0; border: 0; text-align: left; white-space: normal; }
  th:first-child, td.remark { grid-column: 1 / -1; width: auto; }
  td::before { content: attr(data-column); display: block; color: var(--muted); font-size: .6875rem; font-weight: 400; }
  .mark:empty { display: none; }
  .charts { column-gap: 1.5rem; }
  svg { font-size: 11.5px; }
  .letter { font-size: 10.5px; }
}
@media screen and (max-width: 40rem) {
  main { padding: 2rem 1rem 3rem; }
  h1 { font-size: 1.375rem; }
  #verdict { padding: 1.25rem 1rem 1rem; }
  #verdict > p { font-size: .875rem; }
  .figures dd { font-size: 1.1875rem; }
  .charts, .facts div { grid-template-columns: 1fr; }
}

@page { margin: 16mm 14mm; }
@media print {
  :root { --paper: #fff; color-scheme: light; font-size: 12px; print-color-adjust: exact; }
  main { max-width: none; padding: 0; }
  section { margin-top: 2.5rem; }
  th, td { padding: .375rem .5rem; }
  h2, .introduction { break-after: avoid; }
  #verdict, section:has(.charts), tr, figure, pre, .facts { break-inside: avoid; }
  svg { font-size: 11px; }
}
)css";

}  // namespace brinco::plan::report
