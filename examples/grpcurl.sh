#!/bin/sh
# Every call, from the shell: `examples/grpcurl.sh [ADDRESS]`. The server describes itself through
# reflection, so no proto file is needed. With a token, add -H "authorization: Bearer $TOKEN".
set -eu
address=${1:-localhost:50051}
service=clstance.v1.Inference

grpcurl -plaintext "$address" grpc.health.v1.Health/Check
grpcurl -plaintext "$address" $service/ListModels

grpcurl -plaintext -d '{"items": [{"id": "bridge", "claim": "The council approved a new bridge",
  "document": "El ayuntamiento aprobó el lunes el nuevo puente."}]}' "$address" $service/PredictStance

# A stream takes one JSON object for each message.
grpcurl -plaintext -d @ "$address" $service/StreamFraming <<'END'
{"items": [{"id": "prices", "title": "Food prices rise again", "body": "Inflation reached 6%."}]}
{"items": [{"id": "court", "title": "Gericht kippt Wahlgesetz", "language": "de"}]}
END

# JSON leaves out a field whose value is 0, such as the first index, unless asked for it.
grpcurl -plaintext -emit-defaults -d '{"claims": ["The bridge was approved", "Taxes will fall"],
  "documents": ["The council approved the bridge on Monday."]}' "$address" $service/CrossStance
