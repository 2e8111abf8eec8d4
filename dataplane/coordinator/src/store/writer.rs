//! The thread that owns the store, and takes turns between the stream, views and jobs.

use std::time::{Duration, Instant};

use bytes::Bytes;
use syncline_upstream::Lsn;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Store;
use crate::failure::Failure;

/// How long transactions that are already waiting keep joining one commit.
const MAX_BATCH_TIME: Duration = Duration::from_millis(20);

/// A piece of the stream, with its share of the memory that waiting pieces may take.
pub struct Chunk {
    pub content: Content,
    pub _memory: OwnedSemaphorePermit,
}

pub enum Content {
    /// pgoutput messages of one transaction.
    Messages { payloads: Vec<Bytes>, commits: bool },
    /// Every transaction that committed before this has been sent.
    Position(Lsn),
}

type Job = Box<dyn FnOnce(&mut Store) -> Result<(), Failure> + Send>;

#[derive(Clone)]
pub struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    /// Starts the thread. When the chunks end it ends too, and rolls back what it has not saved.
    pub fn spawn(
        mut store: Store,
        chunks: mpsc::UnboundedReceiver<Chunk>,
    ) -> (Self, JoinHandle<Result<(), Failure>>) {
        let (sender, jobs) = mpsc::unbounded_channel();
        let mut inputs = Inputs { chunks, jobs, chunk: None, job: None };
        (Self(sender), tokio::task::spawn_blocking(move || run(&mut store, &mut inputs)))
    }

    /// Queues a job at once. One that fails ends the session, so its caller never hears back.
    pub fn call<T, F>(&self, job: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Store) -> Result<T, Failure> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Box::new(|store| job(store).map(|value| drop(reply.send(value)))));
        async {
            match answer.await {
                Ok(value) => value,
                Err(_) => std::future::pending().await,
            }
        }
    }
}

struct Inputs {
    chunks: mpsc::UnboundedReceiver<Chunk>,
    jobs: mpsc::UnboundedReceiver<Job>,
    /// The chunk or job that woke the thread, until it is handled.
    chunk: Option<Chunk>,
    job: Option<Job>,
}

impl Inputs {
    fn wait(&mut self, deadline: Option<Instant>) {
        let timer = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => std::future::pending().await,
            }
        };
        Handle::current().block_on(async {
            tokio::select! {
                chunk = self.chunks.recv() => self.chunk = chunk,
                Some(job) = self.jobs.recv() => self.job = Some(job),
                () = timer => {}
            }
        });
    }
}

fn run(store: &mut Store, inputs: &mut Inputs) -> Result<(), Failure> {
    while !inputs.chunks.is_closed() {
        let started = Instant::now();
        while started.elapsed() < MAX_BATCH_TIME
            && let Some(chunk) = inputs.chunk.take().or_else(|| inputs.chunks.try_recv().ok())
        {
            // Whole transactions must not wait for one that has only begun to arrive.
            if matches!(chunk.content, Content::Messages { commits: false, .. }) {
                store.settle(false)?;
            }
            take(store, chunk)?;
            while store.upstream.is_some() {
                let Some(chunk) = inputs.chunks.blocking_recv() else { return Ok(()) };
                take(store, chunk)?;
            }
        }
        store.settle(false)?;
        store.compute_views()?;
        if let Some(job) = inputs.job.take().or_else(|| inputs.jobs.try_recv().ok()) {
            job(store)?;
        } else if inputs.chunk.is_none() && inputs.chunks.is_empty() {
            let views_due = store.views_due_at();
            // Like a copy, a view that is being computed commits only now and then.
            if views_due.is_none_or(|at| at > Instant::now()) {
                let deadline = store.settle(true)?;
                inputs.wait(deadline.into_iter().chain(views_due).min());
            }
        }
    }
    Ok(())
}

fn take(store: &mut Store, chunk: Chunk) -> Result<(), Failure> {
    match chunk.content {
        Content::Messages { payloads, .. } => {
            store.context.report.note_progress();
            payloads.iter().try_for_each(|payload| store.apply(payload))
        }
        Content::Position(position) => {
            store.advance(position);
            Ok(())
        }
    }
}
