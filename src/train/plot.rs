//! A run's loss and AP as an SVG picture. It holds only numbers and fixed words, so nothing needs escaping.

use super::history::History;

const WIDTH: f32 = 800.0;
/// A panel's height, and the space above, to the left of and to the right of its axes.
const PANEL: f32 = 270.0;
const TOP: f32 = 40.0;
const SIDES: [f32; 2] = [60.0, 30.0];
const AXES_HEIGHT: f32 = 195.0;
/// The most points in a line. A longer run is drawn as means of neighbouring steps.
const MOST_POINTS: usize = 750;

/// Round numbers from at most `low` to at least `high`, and the decimals that tell them apart.
fn ticks(low: f32, high: f32, least_gap: f32) -> (Vec<f32>, usize) {
    let rough = ((high - low) / 6.0).max(least_gap).max(high * 1e-3);
    let power = 10f32.powf(rough.log10().floor());
    let gap = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * power)
        .find(|&gap| gap >= rough)
        .unwrap_or(10.0 * power);
    let first = (low / gap).floor() as i32;
    let ticks = (first..=((high / gap).ceil() as i32).max(first + 1)).map(|count| count as f32 * gap);
    (ticks.collect(), (-gap.log10() - 0.01).ceil().max(0.0) as usize)
}

/// The mean step and the mean loss of each run of `length` steps.
fn means(losses: &[f32], length: usize) -> Vec<[f32; 2]> {
    let mean = |(index, run): (usize, &[f32])| {
        [
            (index * length) as f32 + (run.len() + 1) as f32 / 2.0,
            run.iter().map(|loss| loss / run.len() as f32).sum(),
        ]
    };
    losses.chunks(length.max(1)).enumerate().map(mean).collect()
}

/// Axes that hold all the `lines`. Each is its points, and the attributes that it is drawn with.
fn panel(place: usize, title: &str, steps: usize, lines: &[(Vec<[f32; 2]>, &str)]) -> String {
    let values = || lines.iter().flat_map(|line| &line.0).map(|point| point[1]);
    let (levels, decimals) =
        ticks(values().reduce(f32::min).unwrap_or(0.0), values().reduce(f32::max).unwrap_or(1.0), 0.01);
    let (top, low, high) = (place as f32 * PANEL + TOP, levels[0], levels[levels.len() - 1]);
    let x = |step: f32| SIDES[0] + step / steps as f32 * (WIDTH - SIDES[0] - SIDES[1]);
    let y = |value: f32| top + (high - value) / (high - low) * AXES_HEIGHT;

    let (left, right) = (x(0.0), x(steps as f32));
    let mut parts = vec![format!(r#"<text x="{left}" y="{}" font-weight="bold">{title}</text>"#, top - 14.0)];
    for &level in &levels {
        let (x, y) = (left - 8.0, y(level));
        let text = if high < 1e5 { format!("{level:.decimals$}") } else { format!("{level:.1e}") };
        parts.push(format!(r##"<path d="M{left} {y:.1}H{right}" stroke="#ddd"/>"##));
        parts.push(format!(r#"<text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{text}</text>"#));
    }
    for step in ticks(0.0, steps as f32, 1.0).0.into_iter().filter(|&step| step <= steps as f32) {
        parts.push(format!(
            r#"<text x="{:.1}" y="{:.1}" text-anchor="middle">{step:.0}</text>"#,
            x(step),
            y(low) + 18.0
        ));
    }
    for (points, style) in lines {
        let points: Vec<_> =
            points.iter().map(|point| format!("{:.1},{:.1}", x(point[0]), y(point[1]))).collect();
        parts.push(format!(r#"<polyline points="{}" fill="none" {style}/>"#, points.join(" ")));
    }
    parts.join("\n")
}

/// `steps` is the length of the whole run, which the history may fall short of.
pub fn plot(history: &History, steps: usize) -> String {
    let [fine, smooth] =
        [MOST_POINTS, 60].map(|points| means(&history.losses, history.steps().div_ceil(points)));
    let losses = [(fine, r##"stroke="#b9d3ee""##), (smooth, r##"stroke="#1f63a8" stroke-width="2""##)];
    let mut panels = vec![panel(0, "Training loss, by step", steps, &losses)];
    if let Some((_, last)) = history.ap.last() {
        let points = history.ap.iter().map(|&(step, ap)| [step as f32, ap]).collect();
        let dots = r##"stroke="#c4550a" stroke-width="2" style="marker:url(#dot)""##;
        panels.push(panel(1, &format!("Validation AP, by step (last: {last:.3})"), steps, &[(points, dots)]));
    }
    let (height, panels) = (panels.len() as f32 * PANEL, panels.join("\n"));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#222">
<marker id="dot" markerWidth="4" markerHeight="4" refX="2" refY="2"><circle cx="2" cy="2" r="1.8" fill="#c4550a"/></marker>
<rect width="100%" height="100%" fill="#fff"/>
{panels}
</svg>
"##
    )
}
