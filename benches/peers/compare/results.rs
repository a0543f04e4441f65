//! The measurements, as a table and as a chart.

use std::fmt::Write;

pub struct Row {
    pub what: String,
    pub unit: Unit,
    pub ours: f64,
    pub arti: Option<f64>,
    pub python: Option<f64>,
}

/// Less is better in both.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
}

impl Row {
    pub fn beside_python(what: impl Into<String>, unit: Unit, ours: f64, python: f64) -> Self {
        Self { what: what.into(), unit, ours, arti: None, python: Some(python) }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        let (size, name) = match self {
            Self::Bytes => (f64::from(1 << 20), "MiB"),
            Self::Seconds => [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")]
                .into_iter()
                .find(|(size, _)| value >= *size)
                .unwrap_or((1e-9, "ns")),
        };
        format!("{} {name}", three_digits(value / size))
    }
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

pub fn table(rows: &[Row]) -> String {
    let mut text = "| | onionbraid | Arti (it ÷ ours) | Python (it ÷ ours) |\n|---|---|---|---|\n".to_owned();
    for Row { what, unit, ours, arti, python } in rows {
        let cell = |value: f64, ratio: f64| format!("{} (**{}**)", unit.show(value), three_digits(ratio));
        let [arti, python] =
            [arti, python].map(|peer| peer.map(|peer| cell(peer, peer / ours)).unwrap_or_default());
        _ = writeln!(text, "| {what} | {} | {arti} | {python} |", unit.show(*ours));
    }
    text
}

/// A bar for each ratio to a peer, on a logarithmic scale.
pub fn chart(rows: &[Row]) -> String {
    let mut body = String::new();
    let mut y = 50;
    let x = |ratio: f64| 400.0 + 110.0 * ratio.log10();
    for row in rows.iter().filter(|row| row.python.is_some()) {
        _ = writeln!(body, r#"<text x="10" y="{}">{}</text>"#, y + 12, row.what);
        for (name, colour, value) in [("Python", "#7d4698", row.python), ("Arti", "#d9822b", row.arti)] {
            let Some(ratio) = value.map(|value| value / row.ours) else { continue };
            let left = x(ratio.min(1.0));
            let right = x(ratio.max(1.0));
            _ = writeln!(
                body,
                r#"<rect x="{left:.0}" y="{y}" width="{:.0}" height="15" fill="{colour}"/>"#,
                right - left
            );
            _ = writeln!(
                body,
                r#"<text x="{:.0}" y="{}">{name} {}×</text>"#,
                right + 5.0,
                y + 12,
                three_digits(ratio)
            );
            y += 17;
        }
        y += 9;
    }
    let mut grid = String::new();
    for ratio in [1.0, 10.0, 100.0, 1000.0] {
        let at = x(ratio);
        _ = writeln!(
            grid,
            r##"<path d="M{at:.0} 45V{y}" stroke="#ddd"/><text x="{at:.0}" y="40" text-anchor="middle">{ratio}×</text>"##
        );
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"860\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"10\" y=\"20\" font-weight=\"bold\">What a peer needs, as a multiple of what onionbraid needs</text>\n\
         {grid}{body}</svg>\n",
        y + 5
    )
}
