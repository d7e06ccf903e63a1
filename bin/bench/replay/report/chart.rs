//! The two kinds of chart, as SVG that also stands alone. The backend escapes their text.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: i32 = 660;
const MARGIN: i32 = 16;
const TITLE_HEIGHT: i32 = 44;
const LEGEND_ROW_HEIGHT: i32 = 20;
const AXIS_HEIGHT: i32 = 32;
/// No font is at hand to measure, so text is given room for wide characters.
const CHARACTER_WIDTH: i32 = 8;
const INK: RGBColor = RGBColor(0x1f, 0x29, 0x33);
const FAINT_INK: RGBColor = RGBColor(0x61, 0x6e, 0x7c);
const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);

/// Okabe and Ito's colours, which the colour-blind can tell apart.
const PALETTE: [RGBColor; 8] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x52, 0x60, 0x6d),
    RGBColor(0xc9, 0xbb, 0x1f),
];

/// How many series can have colours of their own.
pub const COLOURS: usize = PALETTE.len();

pub fn colour(index: usize) -> RGBColor {
    PALETTE[index % COLOURS]
}

/// For series that have an order: light for the first, dark for the last.
pub fn shade(index: usize, count: usize) -> RGBColor {
    let depth = index as f64 / (count - 1) as f64;
    let mix = |light: f64, dark: f64| (light + (dark - light) * depth) as u8;
    RGBColor(mix(206.0, 8.0), mix(227.0, 48.0), mix(244.0, 107.0))
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Legend = Vec<(String, RGBColor)>;

/// Horizontal bars, each stacked from one part for each entry of the legend.
pub struct Bars {
    pub title: &'static str,
    pub legend: Legend,
    pub rows: Vec<Bar>,
    /// Labels the axis.
    pub tick: Box<dyn Fn(f64) -> String>,
}

pub struct Bar {
    pub label: String,
    pub parts: Vec<f64>,
    /// Stands at the bar's end.
    pub note: String,
}

impl Bars {
    const ROW_HEIGHT: i32 = 32;
    const HALF_THICKNESS: i32 = 10;

    pub fn svg(&self) -> anyhow::Result<String> {
        let height = self.rows.len() as i32 * Self::ROW_HEIGHT;
        framed(self.title, &self.legend, height, |area| {
            self.draw(area, height)
        })
    }

    fn draw(&self, area: &Area, height: i32) -> anyhow::Result<()> {
        let labels = text_width(self.rows.iter().map(|row| &*row.label));
        let left = MARGIN + labels.min(WIDTH * 2 / 3) + 8;
        let right = WIDTH - MARGIN - text_width(self.rows.iter().map(|row| &*row.note)) - 6;
        let totals = self.rows.iter().map(|row| row.parts.iter().sum());
        let longest = totals.fold(1.0, f64::max);
        let x = |value: f64| left + (value / longest * f64::from(right - left)).round() as i32;

        let step = round_step(longest / f64::from((right - left) / 70).max(1.0));
        let ticks = (0..).map(|index| f64::from(index) * step);
        for tick in ticks.take_while(|&tick| x(tick) <= right) {
            vertical_rule(area, x(tick), height, &(self.tick)(tick))?;
        }
        for (index, row) in (0..).zip(&self.rows) {
            let y = index * Self::ROW_HEIGHT + Self::ROW_HEIGHT / 2;
            area.draw_text(&row.label, &font(INK, HPos::Right), (left - 8, y))?;
            let mut end = 0.0;
            for (part, (_, colour)) in row.parts.iter().zip(&self.legend) {
                let corners = [
                    (x(end), y - Self::HALF_THICKNESS),
                    (x(end + part), y + Self::HALF_THICKNESS),
                ];
                area.draw(&Rectangle::new(corners, colour.filled()))?;
                end += part;
            }
            area.draw_text(&row.note, &font(INK, HPos::Left), (x(end) + 6, y))?;
        }
        Ok(())
    }
}

/// A line for each entry of the legend, over evenly spaced stations and a logarithmic axis.
pub struct Curves {
    pub title: &'static str,
    pub legend: Legend,
    pub stations: Vec<&'static str>,
    /// A value for each station. Zero is drawn at the bottom.
    pub lines: Vec<Vec<f64>>,
    pub tick: fn(f64) -> String,
}

impl Curves {
    const HEIGHT: i32 = 220;

    pub fn svg(&self) -> anyhow::Result<String> {
        framed(self.title, &self.legend, Self::HEIGHT, |area| {
            self.draw(area)
        })
    }

    fn draw(&self, area: &Area) -> anyhow::Result<()> {
        let (left, right, top) = (MARGIN + 64, WIDTH - MARGIN - 24, 8);
        let powers = self
            .lines
            .iter()
            .flatten()
            .filter(|&&value| value > 0.0)
            .map(|value| value.log10());
        let lowest = powers.clone().reduce(f64::min).unwrap_or(0.0).floor();
        let highest = powers.fold(lowest + 1.0, f64::max).ceil();
        let x = |station: usize| {
            left + (right - left) * station as i32 / (self.stations.len() as i32 - 1)
        };
        let y = |value: f64| {
            let share = (value.log10().max(lowest) - lowest) / (highest - lowest);
            Self::HEIGHT - (share * f64::from(Self::HEIGHT - top)).round() as i32
        };

        for (index, station) in self.stations.iter().enumerate() {
            vertical_rule(area, x(index), Self::HEIGHT, station)?;
        }
        let factors: &[f64] = if highest - lowest > 3.0 {
            &[1.0]
        } else {
            &[1.0, 2.0, 5.0]
        };
        let decades = (lowest as i32..highest as i32).map(|power| 10_f64.powi(power));
        let ticks = decades.flat_map(|decade| factors.iter().map(move |factor| factor * decade));
        for tick in ticks.chain([10_f64.powf(highest)]) {
            area.draw(&PathElement::new([(left, y(tick)), (right, y(tick))], GRID))?;
            area.draw_text(
                &(self.tick)(tick),
                &font(FAINT_INK, HPos::Right),
                (left - 8, y(tick)),
            )?;
        }
        for (line, (_, colour)) in self.lines.iter().zip(&self.legend) {
            let points: Vec<_> = line
                .iter()
                .enumerate()
                .map(|(index, &value)| (x(index), y(value)))
                .collect();
            for &point in &points {
                area.draw(&Circle::new(point, 3, colour.filled()))?;
            }
            area.draw(&PathElement::new(points, colour.stroke_width(2)))?;
        }
        Ok(())
    }
}

/// Puts a title and a legend above what `draw` draws, and leaves room for an axis below.
fn framed(
    title: &str,
    legend: &Legend,
    height: i32,
    draw: impl FnOnce(&Area) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let places = legend_places(legend);
    let top = places
        .last()
        .map_or(TITLE_HEIGHT, |&(_, y)| y + LEGEND_ROW_HEIGHT);
    let size = (WIDTH as u32, (top + height + AXIS_HEIGHT) as u32);
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        whole.fill(&WHITE)?;
        let bold = ("sans-serif", 20, FontStyle::Bold).into_font().color(&INK);
        whole.draw_text(title, &bold, (MARGIN, MARGIN))?;
        for ((name, colour), (x, y)) in legend.iter().zip(places) {
            whole.draw(&Rectangle::new(
                [(x, y - 6), (x + 12, y + 6)],
                colour.filled(),
            ))?;
            whole.draw_text(name, &font(FAINT_INK, HPos::Left), (x + 17, y))?;
        }
        draw(&whole.margin(top, 0, 0, 0))?;
        whole.present()?;
    }
    Ok(svg)
}

/// Where each entry starts, in as many rows as they need.
fn legend_places(legend: &Legend) -> Vec<(i32, i32)> {
    let (mut x, mut y) = (MARGIN, TITLE_HEIGHT + 6);
    let place = |(name, _): &(String, _)| {
        let width = text_width([&**name]) + 30;
        if x > MARGIN && x + width > WIDTH {
            (x, y) = (MARGIN, y + LEGEND_ROW_HEIGHT);
        }
        x += width;
        (x - width, y)
    };
    legend.iter().map(place).collect()
}

fn vertical_rule(area: &Area, x: i32, height: i32, label: &str) -> anyhow::Result<()> {
    area.draw(&PathElement::new([(x, 0), (x, height + 4)], GRID))?;
    Ok(area.draw_text(label, &font(FAINT_INK, HPos::Center), (x, height + 15))?)
}

fn font(colour: RGBColor, anchor: HPos) -> TextStyle<'static> {
    let style = ("sans-serif", 15).into_font().color(&colour);
    style.pos(Pos::new(anchor, VPos::Center))
}

fn text_width<'a>(texts: impl IntoIterator<Item = &'a str>) -> i32 {
    let longest = texts.into_iter().map(|text| text.chars().count()).max();
    longest.unwrap_or(0) as i32 * CHARACTER_WIDTH
}

/// The first of 1, 2, 5, 10, 20, 50 and so on that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor().max(0.0));
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
    steps
        .into_iter()
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}
