//! One tab's connection: what its client has, and the pokes that bring it to its group's state.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use syncline_protocol::cookie::{Cookie, Sequence};
use syncline_protocol::down::{Error, Kind};
use syncline_protocol::poke::{Base, Patch, Poke};
use syncline_query::{Channel, Outbox, Patches, RowPatch, Value};

use super::Turn;
use super::resume::Resume;
use super::state::GroupState;
use crate::live::NotRecalled;
use crate::{AuthReason, ConnectionId, Delivery, Effect, Identity, Past, Question, WriteState};

/// One client's connection to its group, and what that client has been sent.
pub(super) struct Connection {
    pub id: ConnectionId,
    pub client: Arc<str>,
    pub identity: Identity,
    pub writes: Arc<WriteState>,
    /// What is needed for its first poke, until that is sent.
    arrival: Option<Box<Arrival>>,
    sent: Sent,
    /// The outboxes for its group's two holdings: rows, and mutations.
    pub rows: Outbox,
    pub mutations: Outbox,
    /// Whether it gets a poke even if no row differs.
    pub owed_poke: bool,
    /// Whether the queries that it was told are complete must be compared with the group's.
    pub got_stale: bool,
    pub authorizing: bool,
    pub next_authorization: AuthReason,
    pub trace: Option<String>,
    refresh: Refresh,
    /// Whether another tab says that this one has closed, which may be before its socket does.
    pub reported_closed: bool,
}

/// What a client has once it has applied all its pokes.
#[derive(Default)]
struct Sent {
    cookie: Base,
    sequence: Sequence,
    record: u64,
    /// The queries that it has all the rows of.
    got: HashSet<Arc<str>>,
    mutations: u64,
    pokes: u64,
}

struct Arrival {
    /// The cookie that it presented, if that is one of ours.
    cookie: Option<Cookie>,
    start: Start,
    /// Whether it may have been served by another cluster, or by zero-cache, and so be ahead of us.
    is_from_elsewhere: bool,
    /// The highest of its own mutation ids that the client has heard of.
    last_mutation_id: u64,
    /// Whether the app has passed all the group's queries for this connection.
    is_authorized: bool,
}

/// What a first poke starts from.
enum Start {
    Nothing,
    Resume(Resume),
    /// The client first forgets everything.
    Reset,
}

#[derive(PartialEq)]
enum Refresh {
    NotAsked,
    Asked,
    Done,
}

/// When to close a connection, and with which error.
pub(super) enum Disconnect {
    Now(Error),
    AfterPoke(Error),
}

impl From<Error> for Disconnect {
    fn from(error: Error) -> Self {
        Self::Now(error)
    }
}

/// What a client says of itself as it connects.
pub(super) struct ClientInfo {
    pub client: Arc<str>,
    pub identity: Identity,
    pub cookie: Option<String>,
    pub past: Past,
    pub last_mutation_id: u64,
}

impl Connection {
    pub fn new(
        id: ConnectionId,
        writes: Arc<WriteState>,
        ClientInfo { client, identity, cookie, past, last_mutation_id }: ClientInfo,
        state: &GroupState,
    ) -> Self {
        let mut sent = Sent { cookie: Base::Presented(cookie), ..Sent::default() };
        let is_from_elsewhere = matches!(past, Past::Foreign(_) | Past::ZeroCache);
        let (cookie, start) = match past {
            Past::Nothing => (None, Start::Nothing),
            Past::ZeroCache => (None, Start::Reset),
            Past::Forgotten(cookie) | Past::Foreign(cookie) => (Some(cookie), Start::Reset),
            Past::Known(cookie, recorded) => {
                let resume = Resume::new(cookie.sequence.version, recorded, &state.queries);
                sent.got = resume.got().collect();
                (Some(cookie), Start::Resume(resume))
            }
        };
        let arrival =
            Arrival { cookie, start, is_from_elsewhere, last_mutation_id, is_authorized: false };
        Self {
            id,
            client,
            identity,
            writes,
            arrival: Some(arrival.into()),
            sent,
            rows: Outbox::default(),
            mutations: Outbox::default(),
            owed_poke: true,
            got_stale: true,
            authorizing: false,
            next_authorization: AuthReason::Join,
            trace: None,
            refresh: Refresh::NotAsked,
            reported_closed: false,
        }
    }

    /// Whether it has had its first poke, after which its outboxes follow the group's holdings.
    pub fn is_synced(&self) -> bool {
        self.arrival.is_none()
    }

    pub fn has_rows_of(&self, query: &str) -> bool {
        self.sent.got.contains(query)
    }

    pub fn note_authorized(&mut self) {
        self.arrival.iter_mut().for_each(|arrival| arrival.is_authorized = true);
    }

    pub fn note_refreshed(&mut self) {
        self.refresh = Refresh::Done;
    }

    /// Notes a new catalog. Refusing the client's schema under it needs a fresh catch-up.
    pub fn note_new_catalog(&mut self) {
        if self.refresh == Refresh::Done {
            self.refresh = Refresh::NotAsked;
        }
    }

    /// Has the replica catch up with Postgres, and is false until it has. Call it before refusing a
    /// client, so that lag is never the reason.
    pub fn caught_up(&mut self, turn: &mut Turn<'_>) -> bool {
        if self.refresh == Refresh::NotAsked {
            self.refresh = Refresh::Asked;
            turn.emit(Effect::Ask(self.id, Question::Refresh));
        }
        self.refresh == Refresh::Done
    }

    /// Pokes the client, if it has news and can take a poke.
    pub fn serve(&mut self, state: &mut GroupState, turn: &mut Turn<'_>) -> Result<(), Disconnect> {
        if self.arrival.is_some() {
            return self.welcome(state, turn);
        }
        let has_rows = !self.rows.is_empty() || !self.mutations.is_empty();
        let must_wait =
            || self.got_stale && state.queries.is_waiting(|id| self.has_rows_of(id), turn.live);
        if !(has_rows || self.owed_poke || self.got_stale) || must_wait() || self.writes.is_busy() {
            return Ok(());
        }
        Ok(self.poke(false, state, turn)?)
    }

    /// Sends the first poke, once everything for it is there.
    fn welcome(&mut self, state: &mut GroupState, turn: &mut Turn<'_>) -> Result<(), Disconnect> {
        let Some(mut arrival) = self.arrival.take() else { return Ok(()) };
        if !self.is_ready(&mut arrival, state, turn)? {
            self.arrival = Some(arrival);
            return Ok(());
        }
        if let Some(cookie) = arrival.cookie {
            state.sequence = state.sequence.above(cookie.sequence);
        }
        let is_reset = matches!(arrival.start, Start::Reset);
        let metrics = &turn.context.metrics;
        metrics.resets.add(is_reset.into());
        let mut held = (Vec::new(), Vec::new());
        if let Start::Resume(resume) = arrival.start {
            metrics.resumes.add(1);
            held = (resume.rows, resume.mutations);
        }
        (self.rows, self.mutations) = (Outbox::holding(held.0), Outbox::holding(held.1));
        self.refresh = Refresh::NotAsked;
        self.poke(is_reset, state, turn)?;
        // A client from zero-cache lists the queries it thought acknowledged only on its next connect.
        if is_reset && arrival.cookie.is_none() {
            let advice = "Connect again to list all queries.";
            return Err(Disconnect::AfterPoke(Error::retry(Kind::Rehome, advice, Duration::ZERO)));
        }
        Ok(())
    }

    fn is_ready(
        &mut self,
        arrival: &mut Arrival,
        state: &GroupState,
        turn: &mut Turn<'_>,
    ) -> Result<bool, Error> {
        let head = (turn.live.epoch(), turn.live.forest.version());
        let seen = arrival.cookie.map(|cookie| (cookie.sequence.epoch, cookie.sequence.version));
        // A cookie of our own epoch shows how far its client got, whoever it was issued to.
        let is_comparable = !arrival.is_from_elsewhere || seen.is_some_and(|it| it.0 == head.0);
        let may_be_ahead = !is_comparable || seen > Some(head);
        if !arrival.is_authorized || may_be_ahead && !self.caught_up(turn) {
            return Ok(false);
        }
        if seen.is_some_and(|seen| seen.0 != head.0 || seen.1 > head.1) {
            self.reset(arrival);
        }
        // A reset takes everything away, so it brings everything back in the same poke.
        let is_reset = matches!(arrival.start, Start::Reset);
        if state.queries.is_waiting(|id| is_reset || self.has_rows_of(id), turn.live) {
            return Ok(false);
        }
        let ids = state.mutation_ids(&self.client, turn.live);
        let heard = arrival.cookie.map_or(0, |cookie| cookie.mutations);
        if ids.total < heard || ids.own < arrival.last_mutation_id {
            return if self.caught_up(turn) { Err(went_backwards()) } else { Ok(false) };
        }
        let Start::Resume(resume) = &mut arrival.start else { return Ok(true) };
        // A new query may have the rows of a dropped one, which would otherwise go and come back.
        if state.queries.has_untried(turn.live) {
            return Ok(false);
        }
        match resume.recall(&state.queries, state.rows.row_count(&turn.live.forest), turn) {
            Ok(()) => Ok(true),
            Err(NotRecalled::Pending) => Ok(false),
            Err(NotRecalled::Gone) => {
                self.reset(arrival);
                self.is_ready(arrival, state, turn)
            }
        }
    }

    fn reset(&mut self, arrival: &mut Arrival) {
        arrival.start = Start::Reset;
        self.sent.got.clear();
    }

    fn poke(
        &mut self,
        clear: bool,
        state: &mut GroupState,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        let record = state.record(turn);
        let got = self.got_changes(state, turn);
        let (mut patches, diff) = match state.rows.patches(&turn.live.forest, &mut self.rows) {
            Patches::Listed(patches) => (patches, None),
            Patches::Streamed(diff) => (Vec::new(), Some(Box::new(diff))),
        };
        let acknowledgements =
            state.mutations.patches(&turn.live.forest, &mut self.mutations).into_list();
        let has_rows = !patches.is_empty() || diff.is_some() || !acknowledgements.is_empty();
        let (sent, sequence) = (&mut self.sent, state.sequence);
        let is_first = sent.pokes == 0;
        let is_owed =
            std::mem::take(&mut self.owed_poke) && (is_first || sent.sequence != sequence);
        if !has_rows && got.is_empty() && sent.record == record && !is_owed {
            return Ok(());
        }
        if moves_mutation_ids(&acknowledgements)? || is_first {
            sent.mutations = state.mutation_ids(&self.client, turn.live).total;
        }

        let owner = &state.queries.owner;
        let mut cookie =
            Cookie { sequence, mutations: sent.mutations, schema: owner.schema, record, tag: 0 };
        cookie.tag = turn.context.records.keys.cookie_tag(&cookie, &owner.group, self.identity);
        let base = std::mem::replace(&mut sent.cookie, Base::Issued(cookie));
        if matches!(&base, Base::Presented(Some(text)) if *text >= cookie.to_string()) {
            let message = "The client's cookie is not one that a sync server issues.";
            return Err(Error::new(Kind::InvalidConnectionRequestBaseCookie, message));
        }
        (sent.sequence, sent.record, sent.pokes) = (sequence, record, sent.pokes + 1);

        let is_update = !is_first && got.is_empty() && has_rows;
        let settles_mutation = acknowledgements.iter().any(|it| is_result_for(it, &self.client));
        patches.extend(acknowledgements);
        let share = |patch| if is_first { Arc::new(Patch::from(patch)) } else { turn.share(patch) };
        let patches = patches.into_iter().map(share).collect();
        let poke = Poke { id: sent.pokes, base, cookie, clear, got, diff, patches };
        let committed_at = turn.live.committed_at().filter(|_| is_update);
        self.writes.begin();
        turn.emit(Effect::Poke(
            self.id,
            Delivery { poke, is_update, committed_at, settles_mutation },
        ));
        Ok(())
    }

    /// Brings the set of complete queries up to date, and returns the difference.
    fn got_changes(&mut self, state: &GroupState, turn: &Turn<'_>) -> Vec<(Arc<str>, bool)> {
        if !std::mem::take(&mut self.got_stale) {
            return Vec::new();
        }
        let old = std::mem::replace(&mut self.sent.got, state.queries.live_ids(turn.live));
        let gained = self.sent.got.difference(&old).map(|id| (id.clone(), true));
        gained.chain(old.difference(&self.sent.got).map(|id| (id.clone(), false))).collect()
    }
}

/// Whether the patches advance any mutation id. Fails if one goes backwards.
fn moves_mutation_ids(patches: &[RowPatch]) -> Result<bool, Error> {
    let mut moves = false;
    for patch in patches {
        match patch {
            RowPatch::Put { row, replaces } if row.view.channel == Channel::MutationIds => {
                let last = row.get("lastMutationID");
                if replaces.as_ref().is_some_and(|old| old.get("lastMutationID") > last) {
                    return Err(went_backwards());
                }
                moves = true;
            }
            RowPatch::Delete(row) if row.view.channel == Channel::MutationIds => {
                return Err(went_backwards());
            }
            _ => {}
        }
    }
    Ok(moves)
}

fn is_result_for(patch: &RowPatch, client: &str) -> bool {
    matches!(patch, RowPatch::Put { row, .. }
        if row.view.channel == Channel::MutationResults && row.get("clientID") == Value::Text(client))
}

/// The error for mutation ids that fell. It costs the client its pending mutations, which no longer
/// follow on from what the database has, so it has no other use.
fn went_backwards() -> Error {
    let message =
        "The database has lost mutations that this client was told of, as after a restore.";
    Error::new(Kind::ClientNotFound, message)
}
