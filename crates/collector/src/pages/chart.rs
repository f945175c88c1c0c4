//! Lays out a bar chart for `chart.html`.

pub(super) const WIDTH: f64 = 1000.0;
const LEFT: f64 = 56.0;
const TOP: f64 = 10.0;
const MOST_DATES: usize = 8;

pub(super) struct Column {
    pub date: String,
    /// Shown on hover.
    pub title: String,
    /// From the bottom up, each with its style's class.
    pub parts: Vec<(&'static str, f64)>,
}

pub(super) struct Chart {
    pub description: &'static str,
    pub height: f64,
    pub bars: Vec<Bar>,
    /// Each with its height.
    pub levels: Vec<(f64, String)>,
    /// Each with its place from the left.
    pub dates: Vec<(f64, String)>,
}

pub(super) struct Bar {
    pub class: &'static str,
    pub title: String,
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Chart {
    pub fn new(description: &'static str, height: f64, columns: &[Column], label: impl Fn(f64) -> String) -> Self {
        let tallest =
            columns.iter().map(|column| column.parts.iter().map(|(_, value)| value).sum()).fold(0.0, f64::max);
        let step = round_step(tallest / (height / 60.0).floor().max(1.0));
        let steps = (tallest / step - 1e-9).ceil().max(1.0);
        let bottom = height - 24.0;
        let scale = (bottom - TOP) / (step * steps);
        let slot = (WIDTH - LEFT) / columns.len().max(1) as f64;
        let width = (slot * 0.72).min(64.0);
        let middle = |index: usize| LEFT + slot * (index as f64 + 0.5);

        let mut bars = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let mut y = bottom;
            for &(class, value) in column.parts.iter().filter(|(_, value)| *value > 0.0) {
                y -= value * scale;
                bars.push(Bar {
                    class,
                    title: column.title.clone(),
                    x: middle(index) - width / 2.0,
                    y,
                    width,
                    height: value * scale,
                });
            }
        }
        let dated = columns.iter().enumerate().step_by(columns.len().div_ceil(MOST_DATES).max(1));
        Self {
            description,
            height,
            bars,
            levels: (0..=steps as u32)
                .map(|level| f64::from(level) * step)
                .map(|value| (bottom - value * scale, label(value)))
                .collect(),
            dates: dated.map(|(index, column)| (middle(index), column.date.clone())).collect(),
        }
    }
}

/// The least of 1, 2 and 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let rough = rough.max(0.01);
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= rough).unwrap_or(10.0 * power)
}
