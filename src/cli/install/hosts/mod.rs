//! Reads the hosts file: a plain list, or a table with a heading, as a spreadsheet saves it.
//!
//! The whole file is checked before any host is touched, and a fault names its line.

mod target;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use target::Target;

use crate::{
    cli::{
        sheet::{self, Row, Sheet, tidy},
        values,
    },
    limits::{MAX_DEPTH, MAX_LABELS},
    message::ClusterName,
    selector::Labels,
    text,
    tunnel::transport::ParentAddress,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub target: Target,
    pub name: ClusterName,
    /// If not, a host that has enrolled keeps the name that it has.
    pub is_named: bool,
    /// Each an address, or the name of a cluster.
    pub parents: Vec<String>,
    pub labels: Labels,
    /// How many hosts of this file must be online before it, one below the other.
    pub depth: usize,
}

#[derive(Debug, Default)]
pub struct Hosts {
    pub hosts: Vec<Host>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Host,
    Name,
    Parent,
    Labels,
}

impl Column {
    fn of(heading: &str) -> Option<Self> {
        match &*heading.to_ascii_lowercase().replace(['#', ' ', '_', '-'], "") {
            "host" | "hosts" | "hostname" => Some(Self::Host),
            "name" | "cluster" | "clustername" => Some(Self::Name),
            "parent" | "parents" | "parentcluster" => Some(Self::Parent),
            "labels" | "label" => Some(Self::Labels),
            _ => None,
        }
    }
}

fn is_heading(cells: &[String]) -> bool {
    // A comment such as "# hosts" is not a heading.
    let is_remark = |cell: &String| cell.starts_with('#') && cells.iter().filter_map(|c| Column::of(c)).count() < 2;
    cells.iter().any(|cell| Column::of(cell) == Some(Column::Host)) && !cells.first().is_some_and(is_remark)
}

/// Of a title such as "Hosts" and a real heading, the wider wins.
fn rank(cells: &[String]) -> Option<usize> {
    is_heading(cells).then(|| cells.iter().filter_map(|cell| Column::of(cell)).count())
}

fn host(columns: &[Option<Column>], cells: &[String]) -> Result<Host, String> {
    let cell = |column| {
        let found = columns.iter().zip(cells).find(|(it, _)| **it == Some(column));
        found.map_or("", |(_, cell)| tidy(cell.trim_matches('"')))
    };
    let items = |column| cell(column).split(|c: char| c.is_whitespace() || ",;".contains(c)).filter(|s| !s.is_empty());
    let target: Target = match cell(Column::Host) {
        "" => return Err("it has no host; fill that in, or delete the row".into()),
        host => host.parse()?,
    };
    let name = match cell(Column::Name) {
        "" => target.default_name().ok_or_else(|| format!("{target} cannot name a cluster; add a column \"name\""))?,
        name => name.parse::<ClusterName>().map_err(|error| error.to_string())?,
    };
    if name.is_root() {
        return Err("the name root is the root's own; give the site another".into());
    }
    let parents = items(Column::Parent).map(parent).collect::<Result<_, _>>()?;
    let labels: Labels = items(Column::Labels).map(values::label).collect::<Result<_, _>>()?;
    if labels.len() > MAX_LABELS {
        return Err(format!("a cluster has at most {MAX_LABELS} labels; leave some out"));
    }
    Ok(Host { target, name, is_named: !cell(Column::Name).is_empty(), parents, labels, depth: 0 })
}

pub fn parent(given: &str) -> Result<String, String> {
    match given.parse::<ParentAddress>() {
        Err(error) if given.parse::<ClusterName>().is_err() => Err(error.to_string()),
        _ => Ok(given.to_owned()),
    }
}

type Rows = Vec<(usize, Host)>;

fn list(lines: &[&str]) -> Result<Rows, String> {
    let mut rows = Vec::new();
    for (number, line) in (1..).zip(lines) {
        // A sheet of one column is saved with quotes, or with the separators of its empty neighbours.
        let line = tidy(tidy(line.split('#').next().unwrap_or(line)).trim_end_matches([',', ';']).trim_matches('"'));
        if !line.is_empty() {
            let hint = "(a title starts with #, and a table needs a heading such as host,name,parent,labels)";
            let row = host(&[Some(Column::Host)], &[line.to_owned()]);
            rows.push((number, row.map_err(|fault| format!("line {number}: {fault} {hint}"))?));
        }
    }
    Ok(rows)
}

fn table(sheet: &Sheet, warnings: &mut Vec<String>) -> Result<Rows, String> {
    let Sheet { heading, heading_line, .. } = sheet;
    let columns: Vec<_> = heading.iter().map(|cell| Column::of(cell)).collect();
    for (index, (cell, column)) in heading.iter().zip(&columns).enumerate() {
        let cell = text::line(cell);
        if column.is_some() && columns[..index].contains(column) {
            return Err(format!(
                "line {heading_line}: the column \"{cell}\" means the same as an earlier one; keep one"
            ));
        } else if column.is_none() && !cell.is_empty() {
            warnings
                .push(format!("the column \"{cell}\" is ignored; the known ones are host, name, parent and labels"));
        }
    }
    let host = |cells: &[String]| sheet.check_width(cells).and_then(|()| host(&columns, cells));
    for Row { line, cells } in sheet.titles() {
        // Sorting a sheet can move its heading down among the rows.
        if sheet::filled(&cells) >= columns.len().min(2) && !is_heading(&cells) && host(&cells).is_ok() {
            return Err(format!(
                "line {line} looks like a host, and is above the heading; move it, or start it with #"
            ));
        }
        warnings.push(format!("line {line} is above the heading, and taken for a title"));
    }
    let row = |Row { line, cells }| Ok((line, host(&cells).map_err(|fault| format!("line {line}: {fault}"))?));
    sheet.rows(true)?.into_iter().map(row).collect()
}

fn check_unique(rows: &Rows) -> Result<(), String> {
    let mut seen = HashMap::new();
    for (number, Host { target, name, .. }) in rows {
        let place = Target { user: None, host: target.host.to_ascii_lowercase(), port: target.port };
        for what in [format!("the host {place}"), format!("the name {name}")] {
            if let Some(first) = seen.insert(what.clone(), number) {
                return Err(format!("line {number}: {what} is on line {first} too; keep one"));
            }
        }
    }
    Ok(())
}

fn set_depths(rows: &mut Rows) -> Result<(), String> {
    let places: HashMap<_, _> = rows.iter().enumerate().map(|(at, (_, host))| (host.name.clone(), at)).collect();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for at in 0..rows.len() {
            let above = rows[at].1.parents.iter().filter_map(|parent| places.get(parent.as_str()));
            let depth = above.map(|parent| rows[*parent].1.depth + 1).max().unwrap_or(0);
            let (number, Host { name, depth: known, .. }) = &mut rows[at];
            if depth >= MAX_DEPTH {
                return Err(format!(
                    "line {number}: the parents of {name} form a loop, or a chain of over {MAX_DEPTH}; change one"
                ));
            }
            has_changed |= std::mem::replace(known, depth) != depth;
        }
    }
    Ok(())
}

/// `content` has `\n` for every line end. `parents` are for the hosts that have none.
pub fn parse(content: &str, parents: &[String]) -> Result<Hosts, String> {
    let (lines, mut warnings) = (Vec::from_iter(content.lines()), Vec::new());
    let mut rows = match Sheet::find(&lines, rank) {
        Some(sheet) => table(&sheet, &mut warnings)?,
        None => list(&lines)?,
    };
    if rows.is_empty() {
        return Err("it names no host; write one on each line".into());
    }
    check_unique(&rows)?;
    for (_, host) in rows.iter_mut().filter(|(_, host)| host.parents.is_empty()) {
        host.parents = parents.iter().filter(|parent| *parent != host.name.as_str()).cloned().collect();
    }
    set_depths(&mut rows)?;
    Ok(Hosts { hosts: rows.into_iter().map(|(_, host)| host).collect(), warnings })
}
