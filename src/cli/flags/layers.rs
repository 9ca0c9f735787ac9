//! Where each setting's text comes from: a flag beats a variable, which beats the file, which beats the default.
//!
//! No message here quotes the file, as any of its lines may hold the token.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt::Display,
    path::{Path, PathBuf},
};

use toml::{Spanned, Value};

use super::table::{CONFIG, SETTINGS, Setting, Shape, VARIABLE_PREFIX, nearest};
use crate::{cli::file, daemon::Usage, text};

pub type Environment = BTreeMap<OsString, OsString>;
type Parser<T, E> = fn(&str) -> Result<T, E>;

/// From the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Default,
    File,
    Variable,
    Flag,
}

struct Given {
    values: Vec<String>,
    layer: Layer,
    /// The flag, the variable or the line, as an error names it.
    origin: String,
}

#[derive(Default)]
pub struct Layers {
    given: BTreeMap<&'static str, Given>,
    /// What the file's relative paths start from.
    file_folder: PathBuf,
    pub warnings: Vec<String>,
}

impl Layers {
    pub fn gather(flags: &BTreeMap<&'static str, Vec<String>>, environment: &Environment) -> Result<Self, Usage> {
        let mut layers = Self::default();
        for setting in SETTINGS {
            let (flag, variable) = (format!("--{}", setting.name), setting.variable());
            if let Some(values) = flags.get(setting.name) {
                layers.offer(setting, values.clone(), Layer::Flag, flag.clone());
            }
            // Manifests and unit files often set a variable to nothing, and mean that it is not set.
            if let Some(value) = environment.get(&OsString::from(&variable)).filter(|value| !value.is_empty()) {
                let value = value.to_str().ok_or_else(|| Usage(format!("{variable} is not UTF-8 text; retype it")))?;
                // A command may hold commas, so several commands are separated by line ends.
                let values = match setting.value_name.ends_with("COMMAND") {
                    true => value.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect(),
                    false => vec![value.to_owned()],
                };
                layers.offer(setting, values, Layer::Variable, variable);
            }
            if let Some(default) = setting.default {
                layers.offer(setting, vec![default.to_owned()], Layer::Default, flag);
            }
        }
        layers.warnings.extend(environment.keys().filter_map(|name| misspelt(name.to_str()?)));
        if let Some(path) = layers.path(CONFIG)? {
            layers.read_file(&path)?;
        }
        Ok(layers)
    }

    fn offer(&mut self, setting: &'static Setting, values: Vec<String>, layer: Layer, origin: String) {
        if self.given.get(setting.name).is_none_or(|given| given.layer < layer) {
            self.given.insert(setting.name, Given { values, layer, origin });
        }
    }

    fn read_file(&mut self, path: &Path) -> Result<(), Usage> {
        let shown = path.display();
        let content = file::read_text(path).map_err(|e| self.refuse(CONFIG, format!("cannot read {shown}: {e}")))?;
        // A site's file that a failed copy left empty would otherwise start a root.
        if content.trim().is_empty() {
            return Err(self.refuse(CONFIG, format!("{shown} is empty; put the settings in it, or leave it out")));
        }
        let place = |offset: usize| {
            format!("{shown}, line {}", content.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1)
        };
        let keys: BTreeMap<Spanned<String>, Value> = toml::from_str(&content).map_err(|error| {
            let (place, fault) = (place(error.span().map_or(0, |span| span.start)), error.message());
            Usage(format!("{place}: this is not TOML ({fault}); write lines such as heartbeat = \"15s\""))
        })?;
        for (key, value) in keys {
            let (place, key) = (place(key.span().start), key.get_ref());
            if key == "config" {
                return Err(Usage(format!("{place}: one file cannot name another; remove the key \"config\"")));
            }
            let Some(setting) = SETTINGS.iter().find(|setting| setting.name == key) else {
                let remedy = match nearest(key) {
                    Some(setting) => format!("did you mean \"{}\"?", setting.name),
                    None => "the keys are the long flags of `clustercontroller --help`, with no sections".to_owned(),
                };
                return Err(Usage(format!("{place}: unknown key \"{}\"; {remedy}", text::line(key))));
            };
            let origin = format!("{place}: {key}");
            let values = texts(setting, value).map_err(|fault| Usage(format!("{origin}: {fault}")))?;
            self.offer(setting, values, Layer::File, origin);
        }
        self.file_folder = path.parent().unwrap_or(path).to_owned();
        Ok(())
    }

    /// `None` if nobody set it, whether or not it has a default.
    pub fn set_by(&self, setting: &Setting) -> Option<Layer> {
        self.given.get(setting.name).map(|given| given.layer).filter(|layer| *layer > Layer::Default)
    }

    pub fn origin(&self, setting: &Setting) -> String {
        self.given.get(setting.name).map_or_else(|| format!("--{}", setting.name), |given| given.origin.clone())
    }

    pub fn refuse(&self, setting: &Setting, fault: impl Display) -> Usage {
        Usage(format!("{}: {fault}", self.origin(setting)))
    }

    /// As they were given, with their commas.
    pub fn values(&self, setting: &Setting) -> &[String] {
        self.given.get(setting.name).map_or(&[], |given| &given.values)
    }

    /// If a flag is given twice, the last value counts, as in Go.
    pub fn optional<T, E: Display>(&self, setting: &Setting, parse: Parser<T, E>) -> Result<Option<T>, Usage> {
        let parsed = self.values(setting).last().map(|value| parse(value.trim()));
        parsed.transpose().map_err(|fault| self.refuse(setting, fault))
    }

    /// For a setting that has a default.
    pub fn value<T, E: Display>(&self, setting: &Setting, parse: Parser<T, E>) -> Result<T, Usage> {
        self.optional(setting, parse)?.ok_or_else(|| self.refuse(setting, "it needs a value"))
    }

    pub fn list<T, E: Display>(&self, setting: &Setting, parse: Parser<T, E>) -> Result<Vec<T>, Usage> {
        let items = self.values(setting).iter().flat_map(|value| value.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(|item| parse(item).map_err(|e| self.refuse(setting, e))).collect()
    }

    /// A relative path in the file starts from the file's folder, so that it means the same wherever the process runs.
    pub fn path(&self, setting: &Setting) -> Result<Option<PathBuf>, Usage> {
        let parse =
            |path: &str| if path.is_empty() { Err("it is empty; give a path") } else { Ok(PathBuf::from(path)) };
        Ok(self.optional(setting, parse)?.map(|path| self.anchored(setting, path)))
    }

    /// Resolves a path that was part of the value of `setting`.
    pub fn anchored(&self, setting: &Setting, path: PathBuf) -> PathBuf {
        // No shell expands `~` in a file, in a unit's variable or after `--flag=`, so it is done here.
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ if self.set_by(setting) == Some(Layer::File) => self.file_folder.join(path),
            _ => path,
        }
    }
}

/// A TOML value as the flag would have been given it.
fn texts(setting: &Setting, value: Value) -> Result<Vec<String>, String> {
    let scalar = |value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        other => Err(format!("it takes {} in quotes, not this {}", setting.value_name, other.type_str())),
    };
    match value {
        Value::Array(items) if setting.shape == Shape::Many => items.into_iter().map(scalar).collect(),
        Value::Table(pairs) if setting.value_name.contains('=') => {
            // TOML puts every key that follows a [section] into it.
            if let Some(stray) = pairs.keys().find(|key| SETTINGS.iter().any(|s| s.name == *key && key.contains('-'))) {
                return Err(format!("\"{stray}\" has fallen into this section; move it above [{}]", setting.name));
            }
            let text = |value| match value {
                Value::Array(words) if setting.value_name.ends_with("COMMAND") => {
                    let words = words.into_iter().map(scalar).collect::<Result<Vec<_>, _>>()?;
                    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string())
                }
                value => scalar(value),
            };
            pairs.into_iter().map(|(name, value)| Ok(format!("{name}={}", text(value)?))).collect()
        }
        value => Ok(vec![scalar(value)?]),
    }
}

fn misspelt(variable: &str) -> Option<String> {
    let name = variable.strip_prefix(VARIABLE_PREFIX)?;
    // Kubernetes sets variables with our prefix for each Service whose name starts with ours.
    if name == "CREDENTIALS"
        || variable == crate::upgrade::HANDOVER_VARIABLE
        || name.split('_').any(|word| word == "PORT" || word == "SERVICE")
    {
        return None;
    }
    let meant = nearest(name)?.variable();
    (meant != variable).then(|| format!("{} is not a setting; did you mean {meant}?", text::line(variable)))
}
