//! Merges the replies of a cluster's nodes into the answer to an inquiry. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use syncline_model::agent::{MAX_ANSWER_BYTES, Topic};
use syncline_model::insights::{
    FailedCalls, Insights, MOST_SLOW_SHAPES, Percentiles, QueryInsight, Tables,
};
use syncline_model::node::NodeStatus;

/// The route that each node is asked on, if nodes answer this topic.
pub fn path(topic: Topic) -> Option<&'static str> {
    match topic {
        Topic::Metrics => Some("/metrics"),
        Topic::Queries => Some("/insights"),
        Topic::Tables => Some("/status"),
        Topic::Logs | Topic::Check | Topic::Unknown => None,
    }
}

/// The answer on a topic. `pages` has each node's name and reply.
pub fn compose(topic: Topic, pages: &[(String, String)]) -> Option<String> {
    let texts = pages.iter().map(|(_, text)| text);
    match topic {
        Topic::Metrics => Some(crate::metrics::merge(pages)),
        Topic::Queries => {
            let insights = merge(texts.filter_map(|text| serde_json::from_str(text).ok()));
            fit(insights, |insights| shorten_queries(&mut insights.queries))
        }
        Topic::Tables => {
            let statuses = texts.filter_map(|text| serde_json::from_str::<NodeStatus>(text).ok());
            let status = statuses.filter_map(|status| status.replication).next()?;
            fit(Tables::from(status), |tables| {
                let dropped = match shorten(&mut tables.tables) + shorten(&mut tables.not_synced) {
                    0 => shorten(&mut tables.views),
                    dropped => dropped,
                };
                tables.left_out += dropped as u64;
                dropped
            })
        }
        Topic::Logs | Topic::Check | Topic::Unknown => None,
    }
}

/// Serialises a value, shortening it until it fits in an answer. `shorten` returns how many entries
/// it dropped.
pub fn fit<T: Serialize>(mut value: T, shorten: impl Fn(&mut T) -> usize) -> Option<String> {
    loop {
        let text = serde_json::to_string(&value).ok()?;
        if text.len() <= MAX_ANSWER_BYTES {
            return Some(text);
        }
        if shorten(&mut value) == 0 {
            return None;
        }
    }
}

/// Drops the last quarter of a list, and returns how many entries that was.
pub fn shorten<T>(list: &mut Vec<T>) -> usize {
    list.drain(list.len() * 3 / 4..).count()
}

/// Drops the slow shapes of the cheapest queries that have any, and only then whole queries.
fn shorten_queries(queries: &mut Vec<QueryInsight>) -> usize {
    let mut shapes: Vec<_> = queries.iter_mut().map(|query| &mut query.slowest).collect();
    shapes.retain(|slowest| !slowest.is_empty());
    let kept = shapes.len() * 3 / 4;
    match shapes.drain(kept..).map(|slowest| slowest.drain(..).count()).sum() {
        0 => shorten(queries),
        dropped => dropped,
    }
}

fn merge(workers: impl Iterator<Item = Insights>) -> Insights {
    let mut queries = BTreeMap::<String, QueryInsight>::new();
    let mut failures = BTreeMap::<(String, String), FailedCalls>::new();
    let mut count = 0;
    for worker in workers {
        count += 1;
        for query in worker.queries {
            add(queries.entry(query.name.clone()).or_default(), query);
        }
        for calls in worker.endpoint_failures {
            let all = failures.entry((calls.endpoint.clone(), calls.cause.clone()));
            let all = all.or_insert_with(|| FailedCalls { count: 0, ..calls.clone() });
            all.count = all.count.saturating_add(calls.count);
            all.seconds_ago = all.seconds_ago.min(calls.seconds_ago);
        }
    }
    let mut queries: Vec<_> = queries.into_values().collect();
    for query in &mut queries {
        query.load_times.buckets.clear();
        query.update_times.buckets.clear();
    }
    queries.sort_by_key(|query| Reverse(query.total_micros()));
    let mut endpoint_failures: Vec<_> = failures.into_values().collect();
    endpoint_failures.sort_by_key(|calls| calls.seconds_ago);
    Insights { workers: count, queries, endpoint_failures }
}

fn add(all: &mut QueryInsight, one: QueryInsight) {
    for (sum, more) in [
        (&mut all.subscribers, one.subscribers),
        (&mut all.windows, one.windows),
        (&mut all.rows, one.rows),
        (&mut all.loads, one.loads),
        (&mut all.load_micros, one.load_micros),
        (&mut all.rows_read, one.rows_read),
        (&mut all.updates, one.updates),
        (&mut all.update_micros, one.update_micros),
        (&mut all.errors, one.errors),
    ] {
        *sum = sum.saturating_add(more);
    }
    all.name = one.name;
    all.most_sharing = all.most_sharing.max(one.most_sharing);
    all.indexes.extend(one.indexes);
    all.indexes.sort();
    all.indexes.dedup();
    for (all, one) in
        [(&mut all.load_times, one.load_times), (&mut all.update_times, one.update_times)]
    {
        *all = Percentiles::of(std::mem::take(&mut all.buckets).into_iter().chain(one.buckets));
    }
    all.slowest.extend(one.slowest);
    all.slowest.sort_by_key(|load| Reverse(load.micros));
    let mut seen = BTreeSet::new();
    all.slowest.retain(|load| seen.len() < MOST_SLOW_SHAPES && seen.insert(load.shape.clone()));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn answer(topic: Topic, pages: &[Value]) -> Value {
        let pages: Vec<_> = pages.iter().map(|page| (String::new(), page.to_string())).collect();
        serde_json::from_str(&compose(topic, &pages).unwrap()).unwrap()
    }

    #[test]
    fn workers_add_up_by_name() {
        let worker = |subscribers| {
            let query = json!({"name": "a", "subscribers": subscribers,
                "most_sharing": subscribers, "indexes": ["t (x)"]});
            let calls = json!({"cause": "500", "count": 2, "seconds_ago": subscribers});
            json!({"queries": [query], "endpoint_failures": [calls]})
        };
        let merged = answer(Topic::Queries, &[worker(3), worker(4)]);
        let (query, calls) = (&merged["queries"][0], &merged["endpoint_failures"][0]);
        let seen = json!([merged["workers"], query["subscribers"], query["most_sharing"]]);
        assert_eq!((seen, &query["indexes"]), (json!([2, 7, 4]), &json!(["t (x)"])));
        assert_eq!(json!([calls["count"], calls["seconds_ago"]]), json!([4, 3]));
    }

    #[test]
    fn percentiles_are_of_all_workers_loads_and_a_shape_is_listed_by_its_slowest() {
        let worker = |buckets: Value, micros: u64| {
            let slowest = json!([{"shape": "t", "micros": micros}, {"shape": "u", "micros": 50}]);
            json!({"queries": [{"name": "a", "load_times": {"buckets": buckets}, "slowest": slowest}]})
        };
        let workers =
            [worker(json!({"10": 90, "200": 4}), 20), worker(json!({"200": 4, "9000": 2}), 70)];
        let query = &answer(Topic::Queries, &workers)["queries"][0];
        let expected = json!({"p50_micros": 10, "p95_micros": 200, "p99_micros": 9000});
        assert_eq!(query["load_times"], expected);
        assert_eq!(query["update_times"]["p50_micros"], Value::Null);
        let slowest = query["slowest"].as_array().unwrap().iter();
        let slowest: Value = slowest.map(|it| json!([it["shape"], it["micros"]])).collect();
        assert_eq!(slowest, json!([["t", 70], ["u", 50]]));
    }

    #[test]
    fn long_shapes_give_way_before_any_query_does() {
        let query = |n: u64| json!({"name": n.to_string(), "load_micros": n, "slowest": [{"shape": "s".repeat(2000)}]});
        let cut =
            answer(Topic::Queries, &[json!({"queries": Value::from_iter((0..300).map(query))})]);
        let shapes = |at: usize| cut["queries"][at]["slowest"].as_array().map(Vec::len);
        assert_eq!([shapes(0), shapes(299)], [Some(1), Some(0)]);
    }

    #[test]
    fn a_long_list_of_tables_is_cut_and_says_so() {
        let tables = vec![json!({"name": "t".repeat(60)}); 9000];
        let cut = answer(Topic::Tables, &[json!({}), json!({"replication": {"tables": tables}})]);
        let kept = cut["tables"].as_array().unwrap().len() as u64;
        assert!(kept > 1000 && kept < 9000);
        assert_eq!(cut["left_out"], 9000 - kept);
    }
}
