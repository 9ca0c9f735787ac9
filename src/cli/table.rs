//! Aligned columns. Every cell is made harmless, and an empty one shows as `-` so that `awk` still counts columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::text;

const GAP: usize = 2;

pub struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self { rows: vec![headings.map(str::to_owned)] }
    }

    pub fn without_headings() -> Self {
        Self { rows: Vec::new() }
    }

    pub fn row(&mut self, cells: [String; COLUMNS]) {
        self.rows.push(cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { text::line(&cell) }));
    }

    /// Leaves out those of these columns in which no row has anything. None of them may be the last.
    pub fn without_empty(mut self, headings: &[&str]) -> Self {
        for column in 0..COLUMNS {
            if headings.contains(&&*self.rows[0][column]) && self.rows[1..].iter().all(|row| row[column] == "-") {
                self.rows.iter_mut().for_each(|row| row[column].clear());
            }
        }
        self
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    /// Ends without a line end.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] =
            std::array::from_fn(|column| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
        for (index, row) in self.rows.iter().enumerate() {
            if index > 0 {
                f.write_str("\n")?;
            }
            for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
                let padding = if column + 1 < COLUMNS { widths[column] - cell.width() + GAP } else { 0 };
                write!(f, "{cell}{:padding$}", "")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut table = Table::new(["NAME", "NOTE"]);
        table.row(["店舗一".into(), "two\nlines\x1b".into()]);
        table.row([String::new(), String::new()]);
        assert_eq!(table.to_string(), "NAME    NOTE\n店舗一  two\\nlines\\u{1b}\n-       -");
    }
}
