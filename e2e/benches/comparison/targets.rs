//! The targets, each held against the figures of the same run.

use crate::{
    USUAL,
    contender::Contender,
    report::{
        Figure,
        Measure::{self, *},
        Report, rounded,
    },
};

const LARGE: usize = 10 * USUAL;
const LIMIT: usize = 150_000;
const MEBIBYTE: f64 = 1024.0 * 1024.0;

/// A Markdown table of those for which the run has the figures.
pub fn judge(report: &Report) -> String {
    let is_own = |figure: &&Figure| figure.agent == Contender::PODFENCE;
    let own = |measure, pods| report.row(measure, pods).find(is_own);
    let value = |measure, pods| own(measure, pods)?.value;
    let best_peer = |measure| {
        report
            .row(measure, USUAL)
            .filter(|figure| !is_own(figure))
            .filter_map(|figure| figure.value)
            .min_by(f64::total_cmp)
    };
    let name = |measure: Measure| measure.title().rsplit_once(", ").map_or("", |(name, _)| name);
    let over = |one: Option<f64>, other: Option<f64>| Some(one? / other?);

    let mut rows = Vec::new();
    for (measure, most) in [(PolicyChange, 1.2), (LabelChange, 1.1), (NewConnection, 1.05), (RoundTrip, 1.02)]
    {
        rows.push((
            format!("{} ÷ the floor", name(measure)),
            own(measure, USUAL).and_then(Figure::ratio),
            most,
        ));
    }
    for (measure, most) in
        [(Memory, 0.1), (PeakMemory, 0.1), (IrrelevantUpdate, 0.1), (RelevantUpdate, 0.1), (Start, 0.25)]
    {
        rows.push((
            format!("{} ÷ the best peer", name(measure)),
            over(value(measure, USUAL), best_peer(measure)),
            most,
        ));
    }
    for (measure, most) in [
        (PolicyChange, 1.5),
        (LabelChange, 1.5),
        (IrrelevantUpdate, 1.5),
        (RelevantUpdate, 1.5),
        (Start, 10.0),
    ] {
        let growth = over(value(measure, LARGE), value(measure, USUAL));
        rows.push((format!("{} at ten times the size ÷ before", name(measure)), growth, most));
    }
    let added = value(Memory, LARGE).zip(value(Memory, USUAL)).map(|(large, usual)| large - usual);
    rows.extend([
        (
            "Bytes for each further pod".into(),
            added.map(|added| added * MEBIBYTE / (LARGE - USUAL) as f64),
            400.0,
        ),
        ("Added by a relist ÷ the further pods' memory".into(), over(value(Relist, LARGE), added), 1.0),
        ("Peak memory with 150,000 pods, MiB".into(), value(PeakMemory, LIMIT), 100.0),
        ("Added by 1,000 rules ÷ by 10".into(), over(value(Rules1000, USUAL), value(Rules10, USUAL)), 2.0),
    ]);
    let line = |(name, figure, most): (String, Option<f64>, f64)| {
        Some(format!(
            "| {name} | {} | {most} | {} |\n",
            rounded(figure?),
            if figure? <= most { "met" } else { "missed" }
        ))
    };
    format!(
        "\n| Target | podfence | At most | |\n|---|---|---|---|\n{}",
        String::from_iter(rows.into_iter().filter_map(line))
    )
}
