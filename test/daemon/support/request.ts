// One HTTP request from the test's own process, through `Lan.wayTo`.
import { request as httpRequest } from "node:http";
import { request as httpsRequest, type RequestOptions } from "node:https";
import { text } from "node:stream/consumers";

/** It uses TLS if the options have a `ca`. */
export function request(options: RequestOptions, body?: string): Promise<{ status: number; body: string }> {
  return new Promise((resolve, reject) => {
    (options.ca ? httpsRequest : httpRequest)(options, (response) => {
      text(response).then((body) => resolve({ status: response.statusCode!, body }), reject);
    })
      .on("error", reject)
      .end(body);
  });
}
