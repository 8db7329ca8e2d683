//! Gauges that are counted only when they are read, in Prometheus's text format. Pure.

use crate::base::text::printable;

pub fn gauge(name: &str, help: &str, value: usize) -> String {
    gauges(name, help, [(String::new(), value)])
}

/// Each series starts with its [`labels`].
pub fn gauges(name: &str, help: &str, series: impl IntoIterator<Item = (String, usize)>) -> String {
    let head = format!("# HELP nomad_enrich_{name} {help}\n# TYPE nomad_enrich_{name} gauge\n");
    series.into_iter().fold(head, |text, (labels, value)| {
        text + &format!("nomad_enrich_{name}{labels} {value}\n")
    })
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let escape = |value| printable(value).replace('\\', r"\\").replace('"', r#"\""#);
    let pairs = pairs.map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    format!("{{{}}}", pairs.join(","))
}
