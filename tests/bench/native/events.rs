//! Web-shop events with twelve fields, in four encodings. An event's number and time decide all of it.

use std::io::{self, Write};

use fastrand::Rng;

const FIELDS: [&str; 12] = [
    "id",
    "ts",
    "user_id",
    "session_id",
    "event_type",
    "country",
    "url",
    "user_agent",
    "price",
    "quantity",
    "is_mobile",
    "tags",
];
const KINDS: [&str; 6] = ["page_view", "click", "search", "add_to_cart", "checkout", "purchase"];
const COUNTRIES: [&str; 12] = ["US", "DE", "GB", "FR", "IN", "BR", "JP", "CA", "NL", "ES", "SE", "AU"];
const SECTIONS: [&str; 6] = ["books", "garden", "kitchen", "music", "outdoors", "toys"];
const SYSTEMS: [&str; 4] = ["Windows NT 10.0; Win64", "Macintosh; Mac OS X 14", "X11; Linux x86_64", "Android 15"];
const TAGS: [&str; 8] = ["new", "sale", "gift", "promo", "mail", "organic", "paid", "return"];
const AWKWARD: [&str; 6] = ["café", "東京", "say \"hi\"", "a\\b", "line\nbreak", "😀"];

pub struct Event {
    id: u64,
    millis: i64,
    user_id: u32,
    session_id: String,
    kind: &'static str,
    country: &'static str,
    url: String,
    user_agent: String,
    cents: u32,
    quantity: u16,
    is_mobile: bool,
    tags: Vec<&'static str>,
}

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

impl Event {
    pub fn new(id: u64, millis: i64) -> Self {
        let random = &mut Rng::with_seed(id);
        let hex = format!("{:032x}", random.u128(..));
        Self {
            id,
            millis,
            user_id: random.u32(..5_000_000),
            session_id: [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"),
            kind: pick(random, &KINDS),
            country: pick(random, &COUNTRIES),
            url: format!("https://shop.example.com/{}/item/{}", pick(random, &SECTIONS), random.u32(..1_000_000)),
            user_agent: format!(
                "Mozilla/5.0 ({}) Gecko/20100101 Firefox/{}.0",
                pick(random, &SYSTEMS),
                random.u8(110..150)
            ),
            cents: random.u32(..100_000),
            quantity: random.u16(1..20),
            is_mobile: random.bool(),
            tags: (0..random.u8(..4)).map(|_| pick(random, &TAGS)).collect(),
        }
    }

    /// The value of one of [`FIELDS`], as JSON.
    fn write_value(&self, field: usize, out: &mut Vec<u8>) -> io::Result<()> {
        match field {
            0 => write!(out, "{}", self.id),
            1 => {
                let time = jiff::Timestamp::from_millisecond(self.millis).expect("a recent time");
                write!(out, "\"{}\"", time.strftime("%F %T%.3f"))
            }
            2 => write!(out, "{}", self.user_id),
            3..8 => Ok(serde_json::to_writer(out, self.texts()[field - 3])?),
            8 => write!(out, "{}.{:02}", self.cents / 100, self.cents % 100),
            9 => write!(out, "{}", self.quantity),
            10 => write!(out, "{}", self.is_mobile),
            _ => Ok(serde_json::to_writer(out, &self.tags)?),
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        for (field, name) in FIELDS.iter().enumerate() {
            for piece in [if field == 0 { "{\"" } else { ",\"" }, name, "\":"] {
                out.write_all(piece.as_bytes())?;
            }
            self.write_value(field, out)?;
        }
        out.write_all(b"}")
    }

    /// Keys in any order and a tenth of them missing, uneven white space, and in each URL an escape or non-ASCII text.
    pub fn write_untidy_json(mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let random = &mut Rng::with_seed(!self.id);
        self.url = format!("{}?q={}", self.url, pick(random, &AWKWARD));
        let mut fields: Vec<_> = (0..FIELDS.len()).filter(|field| *field == 0 || random.u8(..10) > 0).collect();
        random.shuffle(&mut fields);
        for (index, field) in fields.into_iter().enumerate() {
            let [before, between, after] = [(); 3].map(|()| pick(random, &["", "", " ", " ", "\n  ", "\t"]));
            write!(out, "{}{before}\"{}\"{between}:{after}", if index == 0 { '{' } else { ',' }, FIELDS[field])?;
            if FIELDS[field] == "url" && random.bool() {
                let url = serde_json::to_string(&self.url)?.replace('/', "\\/");
                out.write_all(url.replace('é', "\\u00e9").replace('😀', "\\ud83d\\ude00").as_bytes())?;
            } else {
                self.write_value(field, out)?;
            }
        }
        out.write_all(b"}")
    }

    /// By `event.avsc`.
    pub fn write_avro(&self, out: &mut Vec<u8>) {
        let long = |out: &mut Vec<u8>, number: u64| varint(out, number << 1);
        let text = |out: &mut Vec<u8>, text: &str| {
            long(out, text.len() as u64);
            out.extend(text.bytes());
        };
        [self.id, self.millis as u64, self.user_id.into()].into_iter().for_each(|number| long(out, number));
        self.texts().into_iter().for_each(|value| text(out, value));
        out.extend(self.price().to_le_bytes());
        long(out, self.quantity.into());
        out.push(self.is_mobile.into());
        if !self.tags.is_empty() {
            long(out, self.tags.len() as u64);
            self.tags.iter().for_each(|tag| text(out, tag));
        }
        out.push(0);
    }

    /// By `event.proto`.
    pub fn write_protobuf(&self, out: &mut Vec<u8>) {
        let number = |out: &mut Vec<u8>, field: u8, number: u64| {
            if number != 0 {
                out.push(field << 3);
                varint(out, number);
            }
        };
        let bytes = |out: &mut Vec<u8>, field: u8, bytes: &[u8]| {
            out.push(field << 3 | 2);
            varint(out, bytes.len() as u64);
            out.extend(bytes);
        };
        let mut time = Vec::new();
        number(&mut time, 1, self.millis as u64 / 1000);
        number(&mut time, 2, self.millis as u64 % 1000 * 1_000_000);
        number(out, 1, self.id);
        bytes(out, 2, &time);
        number(out, 3, self.user_id.into());
        (4..).zip(self.texts()).for_each(|(field, text)| bytes(out, field, text.as_bytes()));
        out.push(9 << 3 | 1);
        out.extend(self.price().to_le_bytes());
        number(out, 10, self.quantity.into());
        number(out, 11, self.is_mobile.into());
        self.tags.iter().for_each(|tag| bytes(out, 12, tag.as_bytes()));
    }

    fn texts(&self) -> [&str; 5] {
        [&self.session_id, self.kind, self.country, &self.url, &self.user_agent]
    }

    fn price(&self) -> f64 {
        f64::from(self.cents) / 100.0
    }
}

fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
