//! Draws times against sizes as SVG, on logarithmic axes.

const COLOURS: [&str; 4] = ["#000000", "#0072b2", "#009e73", "#d55e00"];
const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 280.0;

/// One library's seconds by bytes.
pub struct Curve<'a> {
    pub title: &'a str,
    pub points: Vec<(u64, f64)>,
}

/// Two panels side by side, under one legend.
pub fn latency_and_bandwidth(curves: &[Curve]) -> String {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 920 380' font-family='sans-serif' \
         font-size='12'>\n<rect width='920' height='380' fill='white'/>\n",
    );
    for (index, (curve, colour)) in curves.iter().zip(COLOURS).enumerate() {
        let x = 230 + 120 * index;
        svg += &format!(
            "<path d='M{x} 16h24' stroke='{colour}' stroke-width='2'/>\
             <text x='{}' y='20'>{}</text>\n",
            x + 30,
            curve.title
        );
    }
    svg += &panel(60, "Half a round trip, µs", curves, |_, seconds| seconds * 1e6);
    svg += &panel(520, "Bandwidth, GB/s", curves, |bytes, seconds| bytes / seconds / 1e9);
    svg + "</svg>\n"
}

fn panel(left: u32, title: &str, curves: &[Curve], value: fn(f64, f64) -> f64) -> String {
    let logs = |&(bytes, seconds): &(u64, f64)| {
        ((bytes as f64).log2(), value(bytes as f64, seconds).log10())
    };
    let all = || curves.iter().flat_map(|curve| &curve.points).map(logs);
    let right = all().map(|it| it.0).fold(1.0, f64::max);
    let low = all().map(|it| it.1).fold(0.0, f64::min).floor();
    let high = all().map(|it| it.1).fold(1.0, f64::max).ceil();
    let (x, y) = (|log: f64| log / right * WIDTH, |log: f64| (high - log) / (high - low) * HEIGHT);

    let mut svg = format!("<g transform='translate({left} 60)'>\n<text y='-12'>{title}</text>\n");
    for power in low as i32..=high as i32 {
        let (y, label) = (y(power.into()), 10f64.powi(power));
        svg += &format!(
            "<path d='M0 {y:.1}h{WIDTH}' stroke='#ddd'/>\
             <text x='-6' y='{y:.1}' dy='4' text-anchor='end'>{label}</text>\n"
        );
    }
    for power in (0..=right as i32).step_by(5) {
        let (x, label) = (x(power.into()), super::report::bytes(2f64.powi(power)));
        svg += &format!(
            "<path d='M{x:.1} 0v{HEIGHT}' stroke='#ddd'/>\
             <text x='{x:.1}' y='{HEIGHT}' dy='18' text-anchor='middle'>{label}</text>\n"
        );
    }
    for (curve, colour) in curves.iter().zip(COLOURS).rev() {
        let points =
            curve.points.iter().map(logs).map(|it| format!("{:.1},{:.1}", x(it.0), y(it.1)));
        let points = points.collect::<Vec<_>>().join(" ");
        svg += &format!(
            "<polyline fill='none' stroke='{colour}' stroke-width='1.5' points='{points}'/>\n"
        );
    }
    svg + "</g>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_spans_its_panel() {
        let curve = Curve { title: "us", points: vec![(1, 1e-6), (1024, 1e-4)] };
        assert!(latency_and_bandwidth(&[curve]).contains("points='0.0,280.0 380.0,0.0'"));
    }
}
