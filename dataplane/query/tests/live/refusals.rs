//! Queries and schemas that cannot work are refused with their cause.

use serde_json::json;
use syncline_query::*;

use crate::build::*;
use crate::world::World;

#[test]
fn a_bad_query_names_what_is_wrong() {
    let mut world = World::new([table(1, "t", "id:n name:s", 1)]);
    let filtered = |condition| json!({"table": "t", "where": condition});
    let nested = (0..=MAX_DEPTH).fold(and([]), |inner, _| exists("id", "id", "t", inner));
    let mut parameter = cmp("id", "=", 1);
    parameter["right"] = json!({"type": "static", "anchor": "authData", "field": "sub"});
    let mut lopsided = related("id", "id", json!({"table": "t"}));
    lopsided["correlation"]["childField"] = json!([]);
    for (query, cause) in [
        (json!({"table": "nope"}), "the table \"nope\" does not exist"),
        (json!({"table": "t", "orderBy": [["nope", "asc"]]}), "\"t\".\"nope\" does not exist"),
        (json!({"table": "t", "select": ["id"]}), "unknown field `select`"),
        (json!({"table": "t", "limit": -1}), "invalid value"),
        (json!({"table": "t", "related": [lopsided]}), "same number of fields"),
        (filtered(cmp("id", "~", 1)), "unknown variant `~`"),
        (filtered(cmp("id", "IN", 1)), "need an array"),
        (filtered(cmp("name", "LIKE", "a\\")), "ends in a backslash"),
        (filtered(cmp("name", "LIKE", "_".repeat(5_000))), "bytes in a pattern"),
        (filtered(cmp("name", "LIKE", "_".repeat(300))), "unescaped _"),
        (filtered(parameter), "legacy permissions"),
        (filtered(nested), "levels of subqueries"),
        (filtered(or(vec![cmp("id", "=", 1); MAX_COMPARISONS + 1])), "comparisons"),
        (filtered(or(vec![exists("id", "id", "t", and([])); MAX_SUBQUERIES + 1])), "subqueries"),
    ] {
        let error = world.plan(&query).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_deepest_query_allowed_plans_and_loads() {
    let mut world = World::new([table(1, "t", "id:n name:s", 1)]);
    world.commit(&[("t", json!([1, "a"]))], &[], &mut []);
    let level = |inner, _| exists("id", "id", "t", and([cmp("name", "=", "a"), inner]));
    let nested = (0..MAX_DEPTH).fold(and([]), level);
    let read = world.subscribe(&mut Default::default(), json!({"table": "t", "where": nested}));
    assert!(read < 500, "{read}");
}

#[test]
fn a_schema_that_does_not_fit_lists_every_problem() {
    let world = World::new([table(1, "t", "id:n name:s", 1)]);
    let declared = [table(1, "t", "id:s name:s gone:s", 1), table(2, "u", "id:n", 1)];
    let schema = ClientSchema {
        tables: declared.iter().map(|t| declare(t, &[t.columns.len() / 2], 3)).collect(),
    };
    let table = || "t".to_owned();
    assert_eq!(
        Views::declared(&world.store.catalog, &schema).unwrap_err(),
        [
            Mismatch::Column { table: table(), column: "gone".into() },
            Mismatch::Type {
                table: table(),
                column: "id".into(),
                declared: "string".into(),
                actual: "number"
            },
            Mismatch::Key { table: table(), key: vec!["name".into()] },
            Mismatch::Table { table: "u".into() },
        ]
    );
}
