//! Orders in a few shops, and each shop's totals.

use super::ast::{Ast, compare};
use super::{Query, Table};

pub const SHOPS: usize = 10;

pub const VIEWS: &str = "
    CREATE VIEW totals AS SELECT shop, count(*) AS n, sum(amount) AS total FROM orders GROUP BY shop;
    CREATE VIEW largest AS SELECT shop, max(amount) AS amount FROM orders GROUP BY shop";

/// The same totals as a table. The measure only inserts, so the trigger does nothing else.
pub const TRIGGER: &str = "
    CREATE TABLE totals AS SELECT shop, count(*) AS n, sum(amount) AS total FROM orders GROUP BY shop;
    ALTER TABLE totals ADD PRIMARY KEY (shop);
    CREATE FUNCTION bench.count_order() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      UPDATE public.totals SET n = n + 1, total = total + NEW.amount WHERE shop = NEW.shop;
      RETURN NULL;
    END $$;
    CREATE TRIGGER count_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION bench.count_order()";

/// Watched orders have ids that begin with this, which sorts after all others.
const WATCHED: &str = "watched";

const TABLES: [Table; 3] = [
    Table { name: "orders", key: &["id"], strings: &["shop", "note"], numbers: &["amount"] },
    Table { name: "totals", key: &["shop"], strings: &[], numbers: &["n", "total"] },
    Table { name: "largest", key: &["shop"], strings: &[], numbers: &["amount"] },
];

/// What the client reads besides the watched orders. Each includes those before it.
#[derive(Clone, Copy)]
pub enum Summary {
    None,
    Totals,
    Largest,
}

impl Summary {
    pub(super) fn tables(self) -> &'static [Table] {
        &TABLES[..=self as usize]
    }

    pub fn views(self) -> String {
        Vec::from_iter(self.tables()[1..].iter().map(|table| table.name)).join(",")
    }

    pub(crate) fn queries(self) -> Vec<Query> {
        (0..self.tables().len()).map(|table| Query::Shops([table])).collect()
    }

    /// The rows of those queries, for the oracle.
    pub fn rows_sql(self) -> String {
        let rows = |Table { name, .. }: &Table| {
            let filter =
                if *name == "orders" { format!("id >= '{WATCHED}'") } else { "true".into() };
            format!("SELECT 0, '{name}', to_json({name})::text, true FROM {name} WHERE {filter}")
        };
        Vec::from_iter(self.tables().iter().map(rows)).join(" UNION ALL ")
    }
}

pub(super) fn query(table: usize) -> Ast {
    let all = Ast::table(TABLES[table].name);
    if table == 0 { all.filter(compare("id", ">=", WATCHED)) } else { all }
}

/// Adds a watched order to the first shop.
pub fn insert_sql(mark: &str) -> String {
    format!("INSERT INTO orders VALUES ('{WATCHED}' || nextval('bench.orders'), 's0', 1, '{mark}')")
}
