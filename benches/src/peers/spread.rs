//! Medians and quartiles, and plots of them.

use std::fmt;

const PLOT_WIDTH: usize = 56;

#[derive(Clone, Copy)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

/// The sample below which this share of them lies.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

impl Spread {
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        // Rounding outwards makes the quartiles of three samples their extremes.
        let quarter = (samples.len() - 1) / 4;
        let (low, high) = (samples[quarter], samples[samples.len() - 1 - quarter]);
        Self { low, median: quantile(&samples, 0.5), high }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.0} ({:.0} to {:.0})", self.median, self.low, self.high)
    }
}

/// Draws each cost on a logarithmic axis: a bar up to `[`, the quartiles, with `#` at the median.
pub fn print_plot(costs: &[(String, Spread)]) {
    let highest = costs.iter().map(|(_, cost)| cost.high).fold(100.0, f64::max);
    let decades = highest.log10().ceil() as usize - 1;
    let decade = PLOT_WIDTH / decades;
    let column =
        |value: f64| ((value.max(10.0).log10() - 1.0) * decade as f64).round() as usize + 1;
    let width = costs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    println!("```");
    for (name, cost) in costs {
        let [low, median, high] = [cost.low, cost.median, cost.high].map(column);
        let (left, right) = ("=".repeat(median - low), "=".repeat(high - median));
        println!("{name:width$} {}[{left}#{right}]", "-".repeat(low - 1));
    }
    let labels = ["10 ns", "100 ns", "1 us", "10 us", "100 us", "1 ms", "10 ms"];
    let axis: String =
        labels.iter().take(decades + 1).map(|it| format!("|{it:0$}", decade - 1)).collect();
    println!("{:width$}  {}\n```\n", "", axis.trim_end());
}
