//! Tables that fit a narrow terminal by cutting long cells, and then by leaving columns out.

use super::{Line, Span, Tone};

const GAP: usize = 2;

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    is_figure: bool,
    /// How far it may be cut.
    least_width: usize,
    /// The highest is left out first, and 0 never.
    dispensability: u8,
}

impl Column {
    pub const fn text(title: &'static str) -> Self {
        Self { title, is_figure: false, least_width: usize::MAX, dispensability: 0 }
    }

    pub const fn figure(title: &'static str) -> Self {
        Self { is_figure: true, ..Self::text(title) }
    }

    pub const fn cut_to(self, least_width: usize) -> Self {
        Self { least_width, ..self }
    }

    pub const fn dispensable(self, dispensability: u8) -> Self {
        Self { dispensability, ..self }
    }
}

/// The titles, then a line for each row.
pub fn lay_out<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [Span; N]>,
    room: Option<usize>,
) -> Vec<Line> {
    let titles = columns.map(|column| Tone::Faint.of(column.title));
    let rows: Vec<_> = [titles].into_iter().chain(rows).collect();
    let widest = |place: usize| rows.iter().map(|row| row[place].width()).max().unwrap_or(0);
    let mut shown: Vec<_> = (0..N).map(|place| (place, widest(place))).collect();
    if let Some(room) = room {
        fit(&columns, &mut shown, room);
    }
    let line = |row: &[Span; N]| {
        let (mut line, mut blanks) = (Line::new(), 0);
        for &(place, width) in &shown {
            let cell = row[place].clone().cut_to(width);
            let spare = width - cell.width();
            let before = if columns[place].is_figure { spare } else { 0 };
            blanks += before;
            if !cell.text().is_empty() {
                line.extend([Tone::Plain.of(" ".repeat(std::mem::take(&mut blanks))), cell]);
            }
            blanks += spare - before + GAP;
        }
        line
    };
    rows.iter().map(line).collect()
}

/// `shown` holds each column's place and width.
fn fit(columns: &[Column], shown: &mut Vec<(usize, usize)>, room: usize) {
    let least = |&(place, width): &(usize, usize)| width.min(columns[place].least_width);
    let rank = |&(place, _): &(usize, usize)| columns[place].dispensability;
    while shown.iter().map(|column| least(column) + GAP).sum::<usize>() > room + GAP {
        let Some(highest) = shown.iter().map(rank).max().filter(|rank| *rank > 0) else { break };
        shown.retain(|column| rank(column) != highest);
    }
    while shown.iter().map(|(_, width)| width + GAP).sum::<usize>() > room + GAP {
        let loose = shown.iter_mut().filter(|column| column.1 > least(column));
        let Some((_, width)) = loose.max_by_key(|column| column.1 - least(column)) else { break };
        *width -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_cut_before_a_column_is_left_out() {
        let columns = [Column::text("NAME").cut_to(5), Column::figure("N").dispensable(1)];
        let shown = |room| {
            let rows =
                [["修复登录", "7"], ["ab", "120"]].map(|row| row.map(|cell| Tone::Plain.of(cell)));
            let lines = lay_out(columns, rows, room).into_iter();
            lines.map(|line| line.iter().map(Span::text).collect()).collect::<Vec<String>>()
        };
        assert_eq!(shown(None), ["NAME        N", "修复登录    7", "ab        120"]);
        assert_eq!(shown(Some(11)), ["NAME      N", "修复…     7", "ab      120"]);
        assert_eq!(shown(Some(9)), ["NAME", "修复登录", "ab"]);
    }
}
