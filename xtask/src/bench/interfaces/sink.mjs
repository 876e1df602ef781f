// An OTLP back end that accepts every request unread: over HTTP on the first port that it is given,
// and over gRPC on the second.

import http from "node:http";
import http2 from "node:http2";
import { argv } from "node:process";

const [httpPort, grpcPort] = argv.slice(2).map(Number);
/** Not compressed, and of no length. */
const EMPTY_MESSAGE = new Uint8Array(5);

http
  .createServer((request, response) => {
    response.setHeader("content-type", "application/x-protobuf");
    request.resume().on("end", () => response.end());
  })
  .listen(httpPort, "127.0.0.1");

http2
  .createServer((request, response) => {
    response.setHeader("content-type", "application/grpc");
    response.addTrailers({ "grpc-status": "0" });
    request.resume().on("end", () => response.end(EMPTY_MESSAGE));
  })
  .listen(grpcPort, "127.0.0.1");
