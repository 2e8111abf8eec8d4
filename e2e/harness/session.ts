// Runs in Node and in Chromium.
import {makeMutators} from '../fixture/definitions.ts';
import {makeSchema} from '../fixture/schema.ts';

/** Drops the symbols that Zero keeps on rows, and makes a missing row null as SQL does. */
const plain = value => JSON.parse(JSON.stringify(value ?? null, (_, inner) => inner ?? null));

/** A stock Zero client, and a record of what it has shown. */
export class Session {
  /** Calls of `onClientStateNotFound` and `onUpdateNeeded`, at which a real page would reload. */
  reloads = [];
  log = [];

  constructor(library, {tables, legacy, ...options}) {
    this.library = library;
    const schema = {...makeSchema(library, tables), ...legacy};
    this.zql = library.createBuilder(schema);
    this.mutators = makeMutators(library);
    this.zero = new library.Zero({
      schema,
      mutators: this.mutators,
      context: {userID: options.userID},
      logLevel: 'warn',
      logSink: {log: (_level, _context, ...parts) => this.log.push(parts.map(String).join(' '))},
      onClientStateNotFound: () => this.reloads.push({type: 'ClientStateNotFound'}),
      onUpdateNeeded: reason => this.reloads.push(reason),
      ...options,
    });
  }

  get state() {
    return this.zero.connection.state.current;
  }

  /** Returns a live `{rows, type, error, history, close}`. `history` has every result that was shown. */
  watch(query, options = {}) {
    const {defineQueries, defineQuery} = this.library;
    const registry = defineQueries({[query.name]: defineQuery(({ctx}) => query.build(this.zql, ctx))});
    const source = this.zero.materialize(registry[query.name](), options);
    const view = {query, history: [], close: () => source.destroy()};
    source.addListener((data, type, error) => {
      Object.assign(view, {rows: plain(data), type, error});
      view.history.push({rows: view.rows, type});
      view.onChange?.();
    });
    return view;
  }

  /** Returns `{applied, outcome}`: a promise for the optimistic write, and the server's outcome once there is one. */
  mutate(name, args) {
    const {client, server} = this.zero.mutate(this.mutators[name](args));
    const mutation = {applied: client, outcome: undefined};
    server.then(
      outcome => (mutation.outcome = outcome),
      error => (mutation.outcome = {type: 'error', error}),
    );
    return mutation;
  }
}
