//! Reads a table with a heading as a spreadsheet saves it: with any usual separator, titles, and empty rows.

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the heading may be.
const MAX_TITLE_LINES: usize = 20;

pub struct Sheet<'a> {
    lines: &'a [&'a str],
    delimiter: u8,
    pub heading: Vec<String>,
    /// Counted from 1, as are all lines here.
    pub heading_line: usize,
}

pub struct Row {
    pub line: usize,
    pub cells: Vec<String>,
}

/// Without the spaces around it, also those that a paste from a web page brings.
pub fn tidy(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

pub fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}

fn parser(delimiter: u8) -> csv::ReaderBuilder {
    let mut parser = csv::ReaderBuilder::new();
    parser.has_headers(false).flexible(true).delimiter(delimiter);
    parser
}

fn cells(record: &csv::StringRecord) -> Vec<String> {
    let cell = |raw: &str| {
        // The parser takes a quote that follows a space for part of the cell.
        let quoted = tidy(raw).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        tidy(quoted.filter(|_| !raw.starts_with('"')).unwrap_or(raw)).to_owned()
    };
    record.iter().map(cell).collect()
}

fn cells_of(line: &str, delimiter: u8) -> Vec<String> {
    parser(delimiter).from_reader(line.as_bytes()).records().flatten().flat_map(|record| cells(&record)).collect()
}

impl<'a> Sheet<'a> {
    /// `rank` says how much some cells look like the heading, if at all. The first of the best is taken.
    pub fn find(lines: &'a [&'a str], rank: impl Fn(&[String]) -> Option<usize>) -> Option<Self> {
        let tries = (1..).zip(lines).take(MAX_TITLE_LINES).flat_map(|(heading_line, line)| {
            DELIMITERS.map(|delimiter| Self { lines, delimiter, heading: cells_of(line, delimiter), heading_line })
        });
        let ranked = tries.filter_map(|sheet| Some((rank(&sheet.heading)?, sheet)));
        ranked.min_by_key(|(rank, _)| std::cmp::Reverse(*rank)).map(|(_, sheet)| sheet)
    }

    /// The rows above the heading, but for comments and empty ones.
    pub fn titles(&self) -> impl Iterator<Item = Row> {
        let above = (1..self.heading_line).zip(self.lines).filter(|(_, text)| !tidy(text).starts_with('#'));
        let rows = above.map(|(line, text)| Row { line, cells: cells_of(text, self.delimiter) });
        rows.filter(|row| filled(&row.cells) > 0)
    }

    /// The rows below the heading, but for empty ones and repeats of the heading. With `has_comments`, a line that
    /// begins with `#` outside a quoted cell is left out too.
    pub fn rows(&self, has_comments: bool) -> Result<Vec<Row>, String> {
        let below = &self.lines[self.heading_line..];
        let (text, mut rows) = (below.join("\n") + "\n", Vec::new());
        let mut reader = parser(self.delimiter).comment(has_comments.then_some(b'#')).from_reader(text.as_bytes());
        for record in reader.records() {
            let record = record.map_err(|error| error.to_string())?;
            // A record's position is that of the lines which the parser skipped before it.
            let from = record.position().map_or(0, |position| position.line() as usize - 1);
            let is_skipped = |text: &str| text.is_empty() || (has_comments && text.starts_with('#'));
            let Some(at) = (from..below.len()).find(|at| !is_skipped(below[*at])) else { break };
            let (line, cells) = (self.heading_line + at + 1, cells(&record));
            // The parser would take the following rows for part of one cell.
            let own_lines = below[at..].iter().take(1 + record.as_slice().matches('\n').count());
            let quotes: usize = own_lines.map(|text| text.matches('"').count()).sum();
            if quotes % 2 == 1 && cells.iter().any(|cell| cell.contains('\n')) {
                return Err(format!("line {line}: a double quote is not closed; close it"));
            }
            let is_comment = has_comments && tidy(below[at]).starts_with('#');
            if !is_comment && filled(&cells) > 0 && cells != self.heading {
                rows.push(Row { line, cells });
            }
        }
        Ok(rows)
    }

    pub fn check_width(&self, cells: &[String]) -> Result<(), String> {
        match cells.get(self.heading.len()..).map_or(0, filled) {
            0 => Ok(()),
            _ => Err("it has more cells than the heading; put a cell that holds a separator in double quotes".into()),
        }
    }
}
