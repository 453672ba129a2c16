// Calls a clstance server from Node.js: `npm install && node client.js [ADDRESS]`.
import { fileURLToPath } from "node:url";
import { Readable } from "node:stream";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const proto = fileURLToPath(new URL("../../proto/clstance/v1/inference.proto", import.meta.url));
const definition = protoLoader.loadSync(proto, { defaults: true });
const { Inference } = grpc.loadPackageDefinition(definition).clstance.v1;
const client = new Inference(process.argv[2] ?? "localhost:50051", grpc.credentials.createInsecure());

const metadata = new grpc.Metadata();
if (process.env.CLSTANCE_TOKEN) metadata.set("authorization", `Bearer ${process.env.CLSTANCE_TOKEN}`);

// One call. A bad item gets an error in its own result, and the others are answered.
const document = "🌉 Noticias de la ciudad\n\nEl ayuntamiento aprobó el lunes el nuevo puente.";
const items = [
  { id: "bridge", claim: "The council approved a new bridge", document },
  { id: "empty", claim: "", document },
];
const predictStance = promisify(client.predictStance).bind(client);
const options = { deadline: Date.now() + 30_000 };
const response = await predictStance({ items, maxEvidence: 2 }, metadata, options);
for (const { id, stance, evidence, error } of response.results) {
  // Offsets count code points, whereas a JavaScript string is indexed in UTF-16 units.
  const passages = evidence.map(({ start, end }) => [...document].slice(start, end).join(""));
  console.log(JSON.stringify(error ? { id, error } : { id, stance, passages }));
}

// A stream. Piping writes requests while the loop below reads responses, which a long stream needs.
const requests = [
  { items: [{ id: "prices", title: "Food prices rise again", body: "Inflation reached 6%." }] },
  { items: [{ id: "court", title: "Gericht kippt Wahlgesetz", language: "de" }] },
];
const stream = client.streamFraming(metadata);
Readable.from(requests).pipe(stream);
for await (const { results, model, modelVersion } of stream) {
  for (const { id, frames } of results) console.log(JSON.stringify({ id, frames, model, modelVersion }));
}
client.close();
