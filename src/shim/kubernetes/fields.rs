//! Reads a kubeconfig's fields, each of which holds its text or names a file.

use base64::{Engine, prelude::BASE64_STANDARD};

/// What `kubectl config view` prints in place of a secret.
const HIDDEN: [&str; 2] = ["DATA+OMITTED", "REDACTED"];

/// As text, and in base64.
const PEM_STARTS: [&str; 2] = ["-----BEGIN", "LS0tLS1CRUdJT"];

/// A file's text without what an editor or `echo` adds around it.
pub fn read_text(what: &str, file: &str) -> Result<String, String> {
    let bytes = std::fs::read(file).map_err(|error| format!("its {what} {file} is unreadable: {error}"))?;
    tidy(&String::from_utf8_lossy(&bytes)).ok_or_else(|| format!("its {what} {file} is empty"))
}

pub fn tidy(text: &str) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn inline(field: &str, value: &str) -> Result<Option<String>, String> {
    if HIDDEN.contains(&value) {
        return Err(format!("its {field} is {value}, as `kubectl config view` hides it; run that again with --raw"));
    }
    Ok(tidy(value))
}

pub fn file(field: &str, path: &str) -> Result<Option<String>, String> {
    tidy(path).map(|path| read_text(field, &path)).transpose()
}

/// The text of `FIELD-data`, or else of the file that `FIELD` names.
pub fn pem(field: &str, path: &str, data: &str) -> Result<Option<String>, String> {
    let Some(data) = inline(&format!("{field}-data"), data)? else {
        // The error for a missing file would quote the key.
        if PEM_STARTS.iter().any(|start| path.contains(start)) {
            return Err(format!("its {field} holds PEM, and must name a file; give that in base64 as {field}-data"));
        }
        return file(field, path);
    };
    let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    let decoded =
        decoded.map_err(|_| format!("its {field}-data is not base64; give the output of `base64 -w0 FILE`"))?;
    tidy(&String::from_utf8_lossy(&decoded))
        .map(Some)
        .ok_or_else(|| format!("its {field}-data is blank; copy it again"))
}
