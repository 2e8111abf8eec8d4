//! The apps: their tables, their queries as Zero's builder emits them, and the same in SQL.

pub(crate) mod articles;
mod ast;
pub mod chat;
pub(crate) mod items;
pub mod orders;
pub(crate) mod tracker;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::client::rows::digest;
use crate::options::Size;

#[derive(Clone, Copy)]
pub enum Workload {
    Chat,
    Tracker,
    Articles,
    /// The chat, and a table of items.
    Items,
    Orders(orders::Summary),
}

/// A named query, as a client asks for it.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
#[serde(tag = "name", content = "args", rename_all = "camelCase")]
pub(crate) enum Query {
    Channel([usize; 1]),
    MyChannels([usize; 0]),
    Mentions([usize; 0]),
    Tracker(tracker::QueryKind, usize),
    Articles(articles::List, usize),
    /// A workspace's articles after one time, and until another.
    Period(usize, usize, usize),
    /// The items from one rank until another.
    Ranks(usize, usize),
    Item([usize; 1]),
    FutileSearch([usize; 1]),
    HeavySearch([usize; 1]),
    /// A phrase's number, and how many of its keys have been pressed.
    Typed(usize, usize),
    Sorted([usize; 1]),
    SortedReactions([usize; 1]),
    /// The watched orders, or one of the summaries of their shops.
    Shops([usize; 1]),
}

#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub name: &'static str,
    /// In alphabetical order, as in a client's schema.
    pub key: &'static [&'static str],
    strings: &'static [&'static str],
    numbers: &'static [&'static str],
}

const USERS: Table = Table { name: "users", key: &["id"], strings: &["name"], numbers: &[] };

impl Workload {
    pub(crate) fn tables(self) -> &'static [Table] {
        match self {
            Self::Chat => chat::TABLES,
            Self::Tracker => tracker::TABLES,
            Self::Articles => articles::TABLES,
            Self::Items => &items::TABLES,
            Self::Orders(summary) => summary.tables(),
        }
    }

    pub(crate) fn client_schema(self) -> Value {
        let describe = |table: &Table| {
            let strings = table.key.iter().chain(table.strings).map(|name| (name, "string"));
            let columns = strings.chain(table.numbers.iter().map(|name| (name, "number")));
            let columns: Map<_, _> =
                columns.map(|(name, kind)| (name.to_string(), json!({"type": kind}))).collect();
            (table.name.to_owned(), json!({"columns": columns, "primaryKey": table.key}))
        };
        json!({"tables": self.tables().iter().map(describe).collect::<Map<_, _>>()})
    }

    pub(crate) fn seed_sql(self, size: &Size) -> String {
        let (sql, rows, users) = match self {
            Self::Chat => (include_str!("chat.sql"), size.messages, size.users),
            Self::Tracker => (include_str!("tracker.sql"), size.issues, size.channels * 20),
            Self::Articles => {
                (include_str!("articles.sql"), size.articles, size.workspaces * articles::AUTHORS)
            }
            Self::Items => {
                let sql = concat!(include_str!("chat.sql"), include_str!("items.sql"));
                (sql, size.messages, size.users)
            }
            Self::Orders(_) => (include_str!("orders.sql"), 1, 1),
        };
        let numbers = [
            (":orders", size.orders),
            (":shops", orders::SHOPS),
            (":messages", rows),
            (":issues", rows),
            (":articles", rows),
            (":workspaces", size.workspaces),
            (":authors", articles::AUTHORS),
            (":vocabulary", articles::VOCABULARY),
            (":items", size.items),
            (":phrases", rows.min(16_384)),
            (":users", users),
            (":channels", size.channels),
            (":projects", size.channels),
        ];
        let mut sql = [include_str!("common.sql"), sql].concat();
        if let Self::Articles = self {
            let words: Vec<_> = (0..articles::VOCABULARY).map(articles::word).collect();
            // In quotes, since one of them may be "null".
            sql = sql.replace(":words", &format!("\"{}\"", words.join("\",\"")));
        }
        numbers.iter().fold(sql, |sql, (name, number)| sql.replace(name, &number.to_string()))
    }
}

impl Query {
    /// The hash by which a client names it.
    pub fn id(self) -> String {
        format!("{:x}", digest([self]))
    }

    /// The entry of a `desiredQueriesPatch` that asks for it.
    pub fn put(self, hash: &str, ttl_ms: u64) -> Value {
        let query = json!(self);
        let (name, args) = (&query["name"], &query["args"]);
        json!({"op": "put", "hash": hash, "name": name, "args": args, "ttl": ttl_ms})
    }

    pub fn ast(self, user: &str) -> Value {
        match self {
            Self::Channel([channel]) => chat::channel(channel, user),
            Self::MyChannels(_) => chat::my_channels(user),
            Self::Mentions(_) => chat::mentions(user),
            Self::Tracker(shape, project) => shape.ast(project),
            Self::Articles(list, workspace) => list.ast(workspace),
            Self::Period(workspace, after, until) => articles::period(workspace, after, until),
            Self::Ranks(from, until) => items::ranks(from, until),
            Self::Item([item]) => items::by_id(item),
            Self::FutileSearch([nth]) => items::futile_search(nth),
            Self::HeavySearch([nth]) => items::heavy_search(nth),
            Self::Typed(phrase, keys) => items::typed(phrase, keys),
            Self::Sorted([nth]) => items::sorted(nth),
            Self::SortedReactions([nth]) => items::sorted_reactions(nth),
            Self::Shops([table]) => orders::query(table),
        }
        .into()
    }
}
