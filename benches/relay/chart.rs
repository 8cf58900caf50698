//! The table as a picture: one panel of bars for each column, in plain SVG.

const PANEL_WIDTH: usize = 400;
const LABEL_WIDTH: f64 = 125.0;
const BAR_WIDTH: f64 = 200.0;
const ROW_HEIGHT: usize = 22;

pub struct Panel {
    pub title: String,
    /// Who, how much, and that as it is written.
    pub bars: Vec<(String, f64, String)>,
}

pub fn draw(panels: &[Panel]) -> String {
    let panel_height = (panels.iter().map(|it| it.bars.len()).max().unwrap_or(0) + 2) * ROW_HEIGHT;
    let (width, height) = (2 * PANEL_WIDTH + 20, panels.len().div_ceil(2) * panel_height + 10);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' font-family='sans-serif' font-size='13' fill='#24292f'>\n\
         <rect width='100%' height='100%' rx='8' fill='#f6f8fa'/>\n"
    );
    for (position, panel) in panels.iter().enumerate() {
        let (x, y) = (20 + position % 2 * PANEL_WIDTH, 28 + position / 2 * panel_height);
        svg += &format!(
            "<g transform='translate({x} {y})'><text font-weight='bold'>{}</text>\n",
            panel.title
        );
        let longest = panel.bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
        for (row, (name, value, written)) in (1..).zip(&panel.bars) {
            let (y, length) = (row * ROW_HEIGHT, (value / longest * BAR_WIDTH).max(1.0));
            let colour = if name == "gateway" { "#1a7f37" } else { "#8c959f" };
            svg += &format!(
                "<text y='{y}'>{name}</text><rect x='{LABEL_WIDTH}' y='{}' width='{length:.0}' height='14' fill='{colour}'/><text x='{:.0}' y='{y}'>{written}</text>\n",
                y - 12,
                LABEL_WIDTH + length + 6.0
            );
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
