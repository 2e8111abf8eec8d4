import {execFileSync} from 'node:child_process';
import {once} from 'node:events';
import {type Socket, connect} from 'node:net';
import {pipeline} from 'node:stream';
import {createServer} from 'node:tls';
import {type Scope, defer, portOf} from './scope.ts';

/** A self-signed certificate for this machine, and its key. `more` are arguments for OpenSSL. */
export const selfSigned = (...more: string[]) => selfSignedFor('IP:127.0.0.1', ...more);

/** The same for other names, such as `DNS:a.test,DNS:*.b.test`. */
export function selfSignedFor(names: string, ...more: string[]) {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=app -keyout -';
  const args = [...request.split(' '), '-addext', `subjectAltName=${names}`, ...more];
  const [key, cert] = execFileSync('openssl', args, {encoding: 'utf8', stdio: 'pipe'}).split(/(?=-----BEGIN CERT)/);
  return {key: key!, cert: cert!};
}

/** Serves a plain server's address over TLS. `present` changes the certificate, and ends the open connections. */
export async function behindTls(t: Scope, target: string, first = selfSigned()) {
  const sockets = new Set<Socket>();
  const server = createServer({...first, ALPNProtocols: ['http/1.1', 'postgresql']}, socket => {
    sockets.add(socket);
    pipeline(socket, connect(Number(new URL(target).port), '127.0.0.1'), socket, () => sockets.delete(socket));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const present = (identity: typeof first) => {
    server.setSecureContext(identity);
    for (const socket of sockets) socket.destroy();
  };
  defer(t, () => {
    server.close();
    present(first);
  });
  return {url: `https://127.0.0.1:${portOf(server)}`, first, present};
}
