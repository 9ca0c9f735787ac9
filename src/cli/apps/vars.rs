//! Reads the file of `--vars`: a row for each cluster, and a column for each variable, as a spreadsheet saves it.
//!
//! A fault names its line and never a cell below the heading, as any may hold a password.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    api::types::Vars,
    cli::sheet::{self, Row, Sheet},
    manifest::is_var_name,
    message::ClusterName,
    text,
};

pub struct VarsFile {
    pub vars: Vars,
    pub warnings: Vec<String>,
}

/// The same for `Store ID`, `store_id` and `storeId`.
fn folded(heading: &str) -> String {
    heading.to_lowercase().replace(['#', ' ', '_', '-'], "")
}

fn cluster_column(cells: &[String]) -> Option<usize> {
    let named = |name| cells.iter().position(|cell| folded(cell) == name);
    named("cluster").or_else(|| named("clustername")).or_else(|| named("clusters"))
}

/// The variable that a heading names: one that the objects use, if it is only spelt otherwise.
fn variable<'a>(heading: &'a str, used: &'a BTreeSet<String>) -> Option<&'a str> {
    let mut alike = used.iter().filter(|name| folded(name) == folded(heading));
    match (alike.next(), alike.next()) {
        (Some(name), None) => Some(name),
        _ => is_var_name(heading).then_some(heading),
    }
}

/// `content` has `\n` for every line end. `used` are the variables that the objects name.
pub fn parse(content: &str, used: &BTreeSet<String>) -> Result<VarsFile, String> {
    let (lines, mut warnings) = (Vec::from_iter(content.lines()), Vec::new());
    // A title such as "Clusters" is narrower than the heading, and one that begins with # may be an old heading.
    let rank = |cells: &[String]| 2 * sheet::filled(cells).min(2) + usize::from(!cells[0].starts_with('#'));
    let sheet = Sheet::find(&lines, |cells| cluster_column(cells).map(|_| rank(cells)));
    let found = sheet.and_then(|sheet| Some((cluster_column(&sheet.heading)?, sheet)));
    let (key, sheet) = found.ok_or("it has no column \"cluster\"; begin it with a heading such as cluster,replicas")?;
    let cluster = |cells: &[String]| cells.get(key)?.parse::<ClusterName>().ok();

    let mut columns = BTreeMap::new();
    for (index, heading) in sheet.heading.iter().enumerate().filter(|(at, cell)| *at != key && !cell.is_empty()) {
        let (name, shown) = (variable(heading, used), text::line(heading));
        if *heading == sheet.heading[key] || name.is_some_and(|name| columns.insert(name, index).is_some()) {
            let line = sheet.heading_line;
            return Err(format!("line {line}: the column \"{shown}\" means the same as an earlier one; keep one"));
        } else if !name.is_some_and(|name| used.contains(name)) {
            warnings.push(format!("no object uses the column \"{shown}\""));
        }
    }
    for Row { line, cells } in sheet.titles() {
        // Sorting a sheet can move its heading down among the rows.
        if sheet::filled(&cells) >= 2 && cluster(&cells).is_some() {
            return Err(format!(
                "line {line} looks like a cluster's, and is above the heading; move it, or start it with #"
            ));
        }
        warnings.push(format!("line {line} is above the heading, and taken for a title"));
    }

    let (mut vars, mut seen, mut has_unnamed) = (Vars::new(), HashMap::new(), false);
    // A value such as the colour #ff0000 may begin a row, unless the cluster's name does.
    for Row { line, cells } in sheet.rows(key == 0)? {
        let name = match cluster(&cells) {
            Some(name) => name,
            None if cells[0].starts_with('#') && cells.get(key).is_none_or(String::is_empty) => continue,
            None => {
                return Err(format!(
                    "line {line}: it has no cluster's name, as `cluster list` shows them; correct that"
                ));
            }
        };
        sheet.check_width(&cells).map_err(|fault| format!("line {line}: {fault}"))?;
        if let Some(first) = seen.insert(name.clone(), line) {
            return Err(format!("line {line}: {name} is on line {first} too; keep one"));
        }
        has_unnamed |= sheet.heading.iter().zip(&cells).any(|(heading, cell)| heading.is_empty() && !cell.is_empty());
        let value = |index: &usize| cells.get(*index).filter(|cell| !cell.is_empty()).cloned();
        vars.insert(name, columns.iter().filter_map(|(name, index)| Some((name.to_string(), value(index)?))).collect());
    }
    warnings.extend(has_unnamed.then(|| "a column with no heading is ignored".to_owned()));
    warnings.extend(vars.is_empty().then(|| "it names no cluster, so none has variables".to_owned()));
    Ok(VarsFile { vars, warnings })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(content: &str) -> Result<Value, String> {
        parse(content, &["storeId".into(), "motto".into()].into()).map(|file| json!(file.vars))
    }

    #[test]
    fn a_table_reads_the_same_however_a_spreadsheet_saved_it() {
        for content in [
            "# cluster,motto\ncluster,storeId,motto\na,007,\"#1, or \"\"best\"\"\"\nb,2,",
            "sep=;\nClusters;;\n;;\nCluster;Store ID;MOTTO\na;007;\"#1, or \"\"best\"\"\"\n;;\n# c;3\nb;2\n;;\n",
            "motto\tCluster name\tstore_id\n#1, or \"best\"\t a\u{a0}\t007\n# a remark\n\n\tb\t \"2\"\t\t",
        ] {
            let expected = json!({"a": {"storeId": "007", "motto": "#1, or \"best\""}, "b": {"storeId": "2"}});
            assert_eq!(read(content), Ok(expected), "{content}");
        }
        assert_eq!(read("cluster,motto\na,\"x\n\n# y\nz\"\n"), Ok(json!({"a": {"motto": "x\n\n# y\nz"}})));
    }

    #[test]
    fn a_fault_names_its_line_and_no_value() {
        for (content, cause) in [
            ("", "no column \"cluster\""),
            ("a,hunter2", "no column \"cluster\""),
            ("cluster,motto\n\n# b\nHunter2!,a", "line 4: it has no cluster's name"),
            ("cluster,motto\n,hunter2", "line 2: it has no cluster's name"),
            ("cluster,motto\na,\"x\ny\"\na,hunter2", "line 4: a is on line 2 too"),
            ("cluster,motto\na,x,hunter2", "line 2: it has more cells"),
            ("cluster,motto\na,\"hunter2\nb,\"x\"", "line 2: a double quote is not closed"),
            ("cluster,motto,Motto\na,x,y", "means the same"),
            ("a,hunter2\ncluster,motto", "line 1 looks like a cluster's"),
        ] {
            let fault = read(content).unwrap_err();
            assert!(fault.contains(cause) && !fault.contains("unter2"), "{content:?}: {fault}");
        }
    }
}
