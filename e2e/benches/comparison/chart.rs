//! The README's chart: a panel of bars for each of four measures.

use std::fmt::Write;

use crate::{
    USUAL,
    contender::Contender,
    report::{Measure, Report, rounded},
};

const MEASURES: [Measure; 4] =
    [Measure::PolicyChange, Measure::Start, Measure::Memory, Measure::RelevantUpdate];
const PANEL_WIDTH: usize = 380;
const LABEL_WIDTH: f64 = 105.0;
const LONGEST_BAR: f64 = 210.0;
const LINE: usize = 22;

pub fn draw(report: &Report) -> String {
    let panel_height = LINE * (report.agents().count() + 2);
    let (width, height) = (2 * PANEL_WIDTH, 2 * panel_height);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">
<title>Policy agents with {USUAL} pods. Shorter is better.</title>
<rect width="100%" height="100%" fill="#fff"/>
"##
    );
    for (panel, measure) in MEASURES.into_iter().enumerate() {
        let (x, y) = (12 + panel % 2 * PANEL_WIDTH, LINE + panel / 2 * panel_height);
        _ = writeln!(
            svg,
            r#"<g transform="translate({x} {y})"><text font-weight="bold">{}</text>"#,
            measure.title()
        );
        let medians = || report.agents().map(|agent| (agent, report.median(measure, USUAL, agent)));
        let longest = medians().filter_map(|(_, value)| value).fold(0.0, f64::max);
        for (line, (agent, value)) in (1..).zip(medians()) {
            let (y, bar) = (line * LINE, value.map_or(0.0, |value| (value / longest * LONGEST_BAR).max(1.0)));
            let colour = if agent == Contender::PODFENCE { "#0b7a5c" } else { "#9aa4ae" };
            let (top, end, text) =
                (y - 12, LABEL_WIDTH + bar + 5.0, value.map_or("too slow".into(), rounded));
            _ = writeln!(
                svg,
                r#"<text y="{y}">{agent}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{bar:.1}" height="15" fill="{colour}"/><text x="{end:.1}" y="{y}">{text}</text>"#
            );
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
