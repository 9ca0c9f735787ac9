//! Joins the tables that kubectl prints for each cluster.

use unicode_width::UnicodeWidthStr;

const GAP: usize = 3;

/// Those with the same headings are one.
#[derive(Default)]
pub struct Tables(Vec<Table>);

struct Table {
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// Where each column starts, in characters, which is what kubectl aligns. `None` if this is no line of headings.
fn columns(line: &str) -> Option<Vec<usize>> {
    // As in `CPU(cores)`.
    let is_capitals = line.split(['(', ')']).step_by(2).all(|part| !part.contains(char::is_lowercase));
    let chars = Vec::from_iter(line.chars());
    let starts = (0..chars.len()).filter(|&at| chars[at] != ' ' && (at == 0 || chars[..at].ends_with(&[' ', ' '])));
    (is_capitals && line.starts_with(char::is_uppercase)).then(|| starts.collect())
}

fn cells(first: &str, line: &str, columns: &[usize]) -> Vec<String> {
    let mut chars = line.chars();
    let widths = columns.windows(2).map(|pair| pair[1] - pair[0]).chain([usize::MAX]);
    let cells = widths.map(|width| String::from_iter(chars.by_ref().take(width)).trim_end().to_owned());
    std::iter::once(first.to_owned()).chain(cells).collect()
}

impl Tables {
    /// Takes a cluster's output if it is tables with empty lines between, and says whether it was.
    pub fn add(&mut self, cluster: &str, output: &str) -> bool {
        let blocks = output.split("\n\n").filter(|block| !block.trim().is_empty());
        let Some(blocks) =
            Option::<Vec<_>>::from_iter(blocks.map(|block| Some((columns(block.lines().next()?)?, block))))
        else {
            return false;
        };
        for (columns, block) in blocks {
            let mut lines = block.lines();
            let headings = cells("CLUSTER", lines.next().unwrap_or_default(), &columns);
            let rows = lines.map(|line| cells(cluster, line, &columns));
            match self.0.iter_mut().find(|table| table.headings == headings) {
                Some(table) => table.rows.extend(rows),
                None => self.0.push(Table { headings, rows: rows.collect() }),
            }
        }
        true
    }

    pub fn into_text(self) -> String {
        let text = |Table { headings, mut rows }: Table| {
            rows.sort_by(|a, b| a[0].cmp(&b[0]));
            rows.insert(0, headings);
            let widths = Vec::from_iter(
                (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0)),
            );
            let mut text = String::new();
            for row in rows {
                for (cell, width) in row.iter().zip(&widths) {
                    text.extend([cell, " ".repeat(width - cell.width() + GAP).as_str()]);
                }
                text.truncate(text.trim_end().len());
                text.push('\n');
            }
            text
        };
        Vec::from_iter(self.0.into_iter().map(text)).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_with_the_same_headings_are_one_whatever_their_widths() {
        let mut tables = Tables::default();
        assert!(tables.add("shop-22", "NAME   LAST SEEN   CPU(cores)\né      2 (3m)      1m  x\n\nNAME\nsvc/a\n"));
        assert!(tables.add("a", "NAME        LAST SEEN   CPU(cores)\nlong-name               2m\n"));
        assert!(tables.add("empty", "") && !tables.add("b", "apiVersion: v1\n") && !tables.add("c", "{\n}\n"));
        let joined = "\
CLUSTER   NAME        LAST SEEN   CPU(cores)
a         long-name               2m
shop-22   é           2 (3m)      1m  x

CLUSTER   NAME
shop-22   svc/a
";
        assert_eq!(tables.into_text(), joined);
    }
}
