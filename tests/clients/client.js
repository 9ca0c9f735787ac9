// Makes calls with the official Node.js client. Its input and output are those of client.py.
//
// It runs in the folder that `install` prints, where the library is.

import { Buffer } from "node:buffer";
import { request } from "node:https";
import { createRequire } from "node:module";
import process from "node:process";
import { PassThrough } from "node:stream";
import { buffer, json } from "node:stream/consumers";
import { URL } from "node:url";

const k8s = createRequire(`${process.cwd()}/`)("@kubernetes/client-node");

/** One HTTP call with the client's own TLS options. Each character of the result stands for a byte. */
async function send(config, options, { method, path, headers, body }) {
  const server = new URL(config.getCurrentCluster().server);
  const bytes = headers.map(([name, value]) => [name, Buffer.from(value).toString("latin1")]);
  const call = {
    ...options,
    method,
    path: server.pathname.replace(/\/$/, "") + path,
    headers: { ...Object.fromEntries(bytes), "Content-Length": Buffer.byteLength(body) },
  };
  try {
    const answer = await new Promise((resolve, reject) => request(server, call, resolve).on("error", reject).end(body));
    const lines = Object.entries(answer.headersDistinct).flatMap(([name, all]) =>
      all.map((it) => `${name}: ${it}\r\n`),
    );
    return `HTTP/1.1 ${answer.statusCode}\r\n${lines.join("")}\r\n${(await buffer(answer)).toString("latin1")}`;
  } catch (error) {
    return String(error);
  }
}

function firstEvent(config, namespace) {
  const query = { fieldSelector: "metadata.name=data", resourceVersion: "0" };
  return new Promise((resolve, reject) => {
    const seen = (type, object) => resolve([type, object.data]);
    new k8s.Watch(config).watch(`/api/v1/namespaces/${namespace}/configmaps`, query, seen, reject).catch(reject);
  });
}

function exec(config, namespace, command) {
  return new Promise((resolve, reject) => {
    const output = new PassThrough();
    const ended = ({ status }) => resolve([status, String(output.read())]);
    new k8s.Exec(config).exec(namespace, "web", "main", command, output, null, null, false, ended).catch(reject);
  });
}

async function typed(config, namespace) {
  const core = config.makeApiClient(k8s.CoreV1Api);
  const rbac = config.makeApiClient(k8s.RbacAuthorizationV1Api);
  const pods = await core.listNamespacedPod({ namespace, labelSelector: "app in (web)" });
  const body = [{ op: "replace", path: "/data/a", value: "2" }];
  return {
    list: pods.items.map((pod) => pod.metadata.name),
    read: (await rbac.readNamespacedRole({ namespace, name: "system:a b\\é" })).metadata.name,
    absent: await core.readNamespacedConfigMap({ namespace, name: "a/b" }).catch((error) => [error.code, error.body]),
    patch: (await core.patchNamespacedConfigMap({ namespace, name: "data", body, dryRun: "All" })).data,
    watch: await firstEvent(config, namespace),
    log: await core.readNamespacedPodLog({ namespace, name: "web" }),
    exec: await exec(config, namespace, ["echo", "a b&é"]),
  };
}

const job = await json(process.stdin);
const results = [];
for (const kubeconfig of job.kubeconfigs) {
  const config = new k8s.KubeConfig();
  config.loadFromFile(kubeconfig);
  const options = {};
  await config.applyToHTTPSOptions(options);
  const answers = [];
  for (const call of job.calls) {
    answers.push(await send(config, options, call));
  }
  results.push({ answers, typed: job.namespace && (await typed(config, job.namespace)) });
}
// The watches are still open.
process.stdout.write(JSON.stringify(results), () => process.exit(0));
