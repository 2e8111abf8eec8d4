import {createServer} from 'node:http';
import {buffer} from 'node:stream/consumers';
import {gunzipSync} from 'node:zlib';
import {listen} from './scope.ts';

/** Receives OTLP over HTTP, in protobuf. The field numbers are those of opentelemetry-proto. */
export class Collector {
  /** As `{service, name, traceID, id, parentID, attributes, failed}`. */
  spans = [];
  /** The names of the metrics that each service sent. */
  metrics = {};
  /** Every request, as `{headers, text}`. */
  requests = [];
  status = 200;

  async start(t) {
    const server = createServer(async (request, response) => {
      const sent = await buffer(request).catch(() => null);
      if (!sent) return;
      const body = request.headers['content-encoding'] === 'gzip' ? gunzipSync(sent) : sent;
      this.requests.push({headers: request.headers, text: body.toString('latin1')});
      for (const group of all(body, 1)) {
        const service = attributesOf(one(group, 1), 1)['service.name'];
        for (const item of all(group, 2).flatMap(scope => all(scope, 2))) {
          if (request.url === '/v1/traces') this.spans.push({service, ...spanOf(item)});
          if (request.url === '/v1/metrics') (this.metrics[service] ??= new Set()).add(String(one(item, 1)));
        }
      }
      response.writeHead(this.status).end();
    });
    this.url = await listen(t, server);
    return this;
  }

  /** The span with this id, its parent, and so on, as far as they have arrived. */
  ancestry(id) {
    const span = this.spans.find(span => span.id === id);
    return span ? [span, ...this.ancestry(span.parentID)] : [];
  }
}

/** Prometheus's text format, as an object from `name{labels}` to its value. */
export function parseMetrics(text) {
  return Object.fromEntries([...text.matchAll(/^([^#\n].*) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]));
}

function spanOf(span) {
  const [traceID, id, parentID] = [1, 2, 4].map(field => one(span, field)?.toString('hex'));
  const failed = one(one(span, 15) ?? [], 3) === 2;
  return {name: String(one(span, 5)), traceID, id, parentID, attributes: attributesOf(span, 9), failed};
}

function attributesOf(message, field) {
  const valueOf = any => one(any, 1)?.toString() ?? one(any, 3);
  return Object.fromEntries(all(message, field).map(pair => [String(one(pair, 1)), valueOf(one(pair, 2))]));
}

const one = (message, field) => all(message, field)[0];

/** The values of one field: numbers for varints, and buffers for the rest. */
function all(message, field) {
  let at = 0;
  const varint = (scale = 1) =>
    message[at] < 128 ? message[at++] * scale : (message[at++] - 128) * scale + varint(scale * 128);
  const bytes = length => message.subarray(at, (at += length));
  const readers = {0: varint, 1: () => bytes(8), 2: () => bytes(varint()), 5: () => bytes(4)};
  const values = [];
  while (at < message.length) {
    const tag = varint();
    const value = readers[tag & 7]();
    if (tag >> 3 === field) values.push(value);
  }
  return values;
}
