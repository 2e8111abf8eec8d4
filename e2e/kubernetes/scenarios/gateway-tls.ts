// The gateway ends TLS, with its own certificate and a domain's, around a cluster that runs.
import assert from 'node:assert/strict';
import {X509Certificate} from 'node:crypto';
import {once} from 'node:events';
import {connect} from 'node:tls';
import {selfSignedFor} from '../../harness/tls.ts';
import {settles} from '../harness/kubernetes.ts';
import {declareKinds} from './platform.ts';

type Identity = {cert: string; key: string};

export async function gatewayTls({here, values}) {
  const supply = (name: string, {cert, key}: Identity) =>
    here.secret(name, {'tls.crt': cert, 'tls.key': key}, 'kubernetes.io/tls');
  const own = selfSignedFor('DNS:sync.test');
  await Promise.all([
    supply('own', own),
    declareKinds(here, [
      ['Certificate', 'cert-manager.io'],
      ['Challenge', 'acme.cert-manager.io'],
    ]),
  ]);
  const tls = {enabled: true, secret: 'own', clusterIssuer: 'acme', service: {type: 'NodePort'}};
  await here.helm('upgrade', 'syncline-operator', {...values, gateway: {...values.gateway, tls}});
  const {hostname: host, port} = new URL(await here.nodePortUrl('syncline-gateway-tls'));

  /** Asks for the cluster's URL, trusting only this certificate. */
  async function reach(servername: string, {cert}: Identity) {
    const socket = connect({host, port: Number(port), servername, ca: cert, timeout: 5000});
    socket.on('timeout', () => socket.destroy(new Error('no answer')));
    await once(socket, 'secureConnect');
    assert.equal(socket.getPeerX509Certificate()!.serialNumber, new X509Certificate(cert).serialNumber);
    socket.write(`GET /shop HTTP/1.1\r\nHost: ${servername}\r\nConnection: close\r\n\r\n`);
    assert.match((await socket.toArray()).join(''), /^HTTP\/1.1 200/);
  }
  await settles(() => reach('sync.test', own));

  const selector = '--selector=syncline.dev/cluster=shop';
  await here.patch('synccluster/shop', {spec: {domains: [{name: 'sync.shop.test'}]}});
  const {spec} = await settles(async () => (await here.get('certificates', selector))[0] ?? assert.fail('none yet'));
  assert.deepEqual([spec.dnsNames, spec.issuerRef.name], [['sync.shop.test'], 'acme']);

  // The test plays cert-manager.
  await here.apply({
    apiVersion: 'acme.cert-manager.io/v1',
    kind: 'Challenge',
    metadata: {name: 'shop'},
    spec: {type: 'HTTP-01', dnsName: 'sync.shop.test', token: 'token', key: 'token.thumbprint'},
  });
  const plain = `http://${host}:${(await here.get('service/syncline-gateway-tls')).spec.ports[1].nodePort}`;
  const answer = async (path: string) => (await fetch(plain + path)).text();
  await settles(async () => assert.equal(await answer('/.well-known/acme-challenge/token'), 'token.thumbprint'));
  assert.match(await answer('/shop'), /only https/);

  const issued = selfSignedFor('DNS:sync.shop.test,DNS:sync.test', '-days', '9');
  await supply(spec.secretName, issued);
  await settles(() => reach('sync.shop.test', issued));
  await reach('sync.test', own);

  const renewed = selfSignedFor('DNS:sync.shop.test');
  await supply(spec.secretName, {...renewed, key: issued.key});
  await settles(async () =>
    assert.match(
      await here.kubectl(['logs', '--selector=app.kubernetes.io/component=gateway']),
      /not using the certificate/,
    ),
  );
  await reach('sync.shop.test', issued);
  await supply(spec.secretName, renewed);
  await settles(() => reach('sync.shop.test', renewed));

  const gateway = `--as=system:serviceaccount:${here.name}:syncline-gateway`;
  for (const what of [['secret/database'], ['secrets'], ['secrets', '--field-selector=metadata.name=database']])
    await assert.rejects(here.kubectl(['get', ...what, gateway]), /forbidden/);

  await here.patch('synccluster/shop', {spec: {domains: []}});
  await settles(async () => assert.deepEqual(await here.get('certificates,roles,rolebindings', selector), []));
  await settles(() => assert.rejects(reach('sync.shop.test', renewed)));
}
