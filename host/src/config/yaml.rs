//! YAML as a tree that keeps each scalar's text and place, so that a password `007` is not the number 7.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError};

use super::error::{Place, Problem};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 64;
/// Bytes of nodes once aliases are copied out, which could otherwise grow exponentially.
const MAX_WEIGHT: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub place: Place,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Null,
    Scalar { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    pub place: Place,
    pub value: Node,
}

pub(super) fn read(path: &Path) -> Result<Node, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| Problem::new(format!("cannot read the file: {cause}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::new("the file is over 4 MiB, so it is unlikely to be a config"));
    }
    parse(&decode(&bytes)?)
}

/// Windows PowerShell writes UTF-16, and Notepad may write a byte order mark.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Problem::new("the file is not valid UTF-16; save it as UTF-8"))
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let line = rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
            Problem::new("this line is not UTF-8; save the file as UTF-8").at(Place { line, column: 1 })
        }),
    }
}

fn parse(text: &str) -> Result<Node, Problem> {
    let events = Parser::new_from_str(text).map(|event| match event {
        Ok((event, span)) => Ok((event, place(&span.start))),
        Err(error) => Err(syntax_error(text, &error)),
    });
    let mut builder = Builder { events, anchors: HashMap::new(), weight: 0 };
    let mut root = Node { place: Place { line: 1, column: 1 }, kind: Kind::Null };
    while let Some(document) = builder.node(0)? {
        match (&root.kind, &document.kind) {
            (_, Kind::Null) => {}
            (Kind::Null, _) => root = document,
            _ => return Err(Problem::new("a second document starts here; remove the `---`").at(document.place)),
        }
    }
    Ok(root)
}

fn place(marker: &Marker) -> Place {
    Place { line: marker.line(), column: marker.col() + 1 }
}

fn syntax_error(text: &str, error: &ScanError) -> Problem {
    let place = place(error.marker());
    let line = text.lines().nth(place.line.saturating_sub(1)).unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let hint = if indent.contains(|blank| blank != ' ') {
        "indent with plain spaces"
    } else if text.lines().take(place.line).any(|line| line.contains(":\u{a0}") || line.contains("-\u{a0}")) {
        "replace the no-break spaces on or above this line with plain ones"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if line.split_once("${").is_some_and(|(before, _)| before.contains(['[', '{'])) {
        "inside [ ] or { }, put a variable in quotes"
    } else {
        "check the indentation, put a space after each key's colon, and quote values that hold punctuation"
    };
    Problem::new(format!("not valid YAML ({}); {hint}", error.info())).at(place)
}

struct Builder<I> {
    events: I,
    anchors: HashMap<usize, Node>,
    weight: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Place), Problem>>> Builder<I> {
    /// `None` at the end of the list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        while let Some((event, place)) = self.events.next().transpose()? {
            if depth > MAX_DEPTH {
                return Err(Problem::new("nested too deeply").at(place));
            }
            let (kind, anchor) = match event {
                Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema() => {
                    return Err(Problem::new("a value that starts with `!` needs quotes").at(place));
                }
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let quoted =
                        !matches!(style, ScalarStyle::Plain { .. }) || tag.is_some_and(|tag| tag.suffix() == "str");
                    let is_null = !quoted && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                    (if is_null { Kind::Null } else { Kind::Scalar { text: value.into_owned(), quoted } }, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Kind::List(items.collect::<Result<_, _>>()?), anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => (Kind::Map(self.entries(depth + 1)?), anchor_id),
                Event::Alias { anchor_id, .. } => {
                    let node = self.anchors.get(&anchor_id).cloned();
                    let node = node.ok_or_else(|| Problem::new("an alias cannot be inside its anchor").at(place))?;
                    self.weigh(&node, depth).map_err(|problem| problem.at(place))?;
                    return Ok(Some(node));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            let node = Node { place, kind };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Problem> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut lines = HashMap::new();
        while let Some(Node { place, kind }) = self.node(depth)? {
            let (Kind::Scalar { text: key, quoted }, Some(value)) = (kind, self.node(depth)?) else {
                return Err(Problem::new("a key must be text; quote a value that starts with `{`").at(place));
            };
            if key.starts_with(char::is_whitespace) && !quoted {
                return Err(Problem::new("this line is indented with no-break spaces; use plain ones").at(place));
            }
            if key == "<<" && !quoted {
                merged.push(value);
            } else if let Some(line) = lines.insert(key.clone(), place.line) {
                return Err(Problem::new(format!("`{key}` is already set on line {line}; keep one")).at(place));
            } else {
                entries.push(Entry { key, place, value });
            }
        }
        let sources = merged.into_iter().flat_map(|node| match node.kind {
            Kind::List(nodes) => nodes,
            _ => vec![node],
        });
        for source in sources {
            let Kind::Map(defaults) = source.kind else {
                return Err(Problem::new("`<<` takes a map, or a list of maps").at(source.place));
            };
            entries.extend(defaults.into_iter().filter(|entry| lines.insert(entry.key.clone(), 0).is_none()));
        }
        Ok(entries)
    }

    fn weigh(&mut self, node: &Node, depth: usize) -> Result<(), Problem> {
        self.weight += size_of::<Entry>();
        if self.weight > MAX_WEIGHT || depth > MAX_DEPTH {
            return Err(Problem::new("the aliases expand too far"));
        }
        match &node.kind {
            Kind::Null => {}
            Kind::Scalar { text, .. } => self.weight += text.len(),
            Kind::List(items) => items.iter().try_for_each(|item| self.weigh(item, depth + 1))?,
            Kind::Map(entries) => entries.iter().try_for_each(|entry| {
                self.weight += entry.key.len();
                self.weigh(&entry.value, depth + 1)
            })?,
        }
        Ok(())
    }
}

impl Node {
    /// A problem at the deepest of these nested keys that the file has.
    pub fn blame(&self, keys: &[&str], message: impl Into<String>) -> Problem {
        let Some((key, rest)) = keys.split_first() else { return Problem::new(message) };
        let entries = if let Kind::Map(entries) = &self.kind { entries.as_slice() } else { &[] };
        match entries.iter().find(|entry| entry.key == *key) {
            Some(entry) => entry.value.blame(rest, message).at(entry.place).under(key),
            None => keys.iter().rfold(Problem::new(message), |problem, key| problem.under(key)),
        }
    }

    /// Unquoted scalars become numbers and booleans only where JSON spells them so: `no` and `007` stay text.
    pub fn to_json(&self, text_of: &impl Fn(&str) -> Result<String, String>) -> Result<Value, Problem> {
        Ok(match &self.kind {
            Kind::Null => Value::Null,
            Kind::Scalar { text, quoted } => match literal(text).filter(|_| !quoted) {
                Some(value) => value,
                None => Value::String(text_of(text).map_err(|message| Problem::new(message).at(self.place))?),
            },
            Kind::List(items) => items.iter().map(|item| item.to_json(text_of)).collect::<Result<_, _>>()?,
            Kind::Map(entries) => entries
                .iter()
                .map(|Entry { key, value, .. }| {
                    Ok((key, value.to_json(text_of).map_err(|problem| problem.under(key))?))
                })
                .collect::<Result<_, Problem>>()?,
        })
    }
}

/// A boolean or a number. An integer too long for 64 bits is neither, as it would lose digits.
pub(super) fn literal(text: &str) -> Option<Value> {
    match text {
        "true" | "True" | "TRUE" => Some(Value::Bool(true)),
        "false" | "False" | "FALSE" => Some(Value::Bool(false)),
        _ => text.parse().ok().filter(|n: &Number| !n.is_f64() || text.contains(['.', 'e', 'E'])).map(Value::Number),
    }
}
