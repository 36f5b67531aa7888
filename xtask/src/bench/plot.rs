//! Plots of a figure by message size, with a line for each contestant.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::pairing::Series;

/// Okabe and Ito's, which readers with any colour vision can tell apart.
#[rustfmt::skip]
const COLOURS: [RGBColor; 6] = [
    RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(86, 180, 233),
    RGBColor(0, 158, 115), RGBColor(204, 121, 167), RGBColor(0, 0, 0),
];

pub struct Plot {
    file: &'static str,
    title: &'static str,
    /// Each contestant, and its values by the logarithm of the size.
    lines: Vec<(String, Vec<(u32, f64)>)>,
}

/// A size as people write it.
pub fn bytes(size: usize) -> String {
    match size.ilog2() {
        20.. => format!("{} MiB", size >> 20),
        10.. => format!("{} KiB", size >> 10),
        _ => format!("{size} B"),
    }
}

impl Plot {
    pub fn new(file: &'static str, title: &'static str) -> Self {
        Self { file, title, lines: Vec::new() }
    }

    /// Adds the `value` of each contestant's median rate at `size`. They come in the same order each time.
    pub fn add(&mut self, size: usize, results: &[Series], value: impl Fn(f64) -> f64) {
        self.lines.resize(results.len(), Default::default());
        for ((name, points), series) in self.lines.iter_mut().zip(results) {
            name.clone_from(&series.name);
            points.push((size.ilog2(), value(series.median())));
        }
    }

    /// Writes it as an SVG file, unless it has too few sizes for a line.
    pub fn draw(&self, directory: &Path) -> Result<()> {
        let Some([(least, _), .., (most, _)]) = self.lines.first().map(|it| &it.1[..]) else {
            return Ok(());
        };
        let values = || self.lines.iter().flat_map(|it| &it.1).map(|point| point.1);
        let heights = values().fold(f64::MAX, f64::min) / 1.3..values().fold(0.0, f64::max) * 1.3;
        let path = directory.join(self.file);
        let page = SVGBackend::new(&path, (720, 420)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = (ChartBuilder::on(&page).caption(self.title, ("sans-serif", 20)))
            .margin(12)
            .margin_right(28)
            .x_label_area_size(28)
            .y_label_area_size(52)
            .build_cartesian_2d(*least..*most, heights.log_scale())?;
        (chart.configure_mesh().max_light_lines(1).label_style(("sans-serif", 14)))
            .x_label_formatter(&|power| bytes(1 << power))
            .y_label_formatter(&|value| format!("{}", *value as f32))
            .draw()?;
        for ((name, points), colour) in self.lines.iter().zip(COLOURS.into_iter().cycle()) {
            let style = colour.stroke_width(2);
            (chart.draw_series(LineSeries::new(points.iter().copied(), style))?.label(name))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 14));
        legend.background_style(WHITE).draw()?;
        Ok(page.present()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plot_names_its_contestants_and_sizes() {
        let (mut plot, directory) = (Plot::new("plot.svg", "Title"), tempfile::tempdir().unwrap());
        for size in [8, 4 << 10, 1 << 20] {
            let series = |name: &str, rate| Series { name: name.into(), rates: vec![rate] };
            plot.add(size, &[series("ours", size as f64), series("theirs", 3.0)], |rate| rate);
        }
        plot.draw(directory.path()).unwrap();
        let picture = std::fs::read_to_string(directory.path().join("plot.svg")).unwrap();
        assert!(["Title", "ours", "theirs", "4 KiB"].iter().all(|it| picture.contains(it)));
    }
}
