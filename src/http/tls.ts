// A TLS client, by mbedTLS. The server's certificate is always verified. scripts/build/daemon-ffi.ts binds the calls.
import { cString, dereference, fromCString, POINTER_SIZE } from "../sys/c-memory.ts";
import { WOULD_BLOCK } from "../sys/descriptor.ts";
import { isGiven, type PemSource, readAuthorities, readPem, type TlsSettings } from "./tls-settings.ts";

declare function psaCryptoInit(): number;
declare function tlsStrerror(code: number, into: Uint8Array): void;
declare function pkInit(key: Uint8Array): void;
declare function pkFree(key: Uint8Array): void;
declare function pkParseKey(key: Uint8Array, pem: Uint8Array, passwordLength: number): number;
declare function x509Init(chain: Uint8Array): void;
declare function x509Free(chain: Uint8Array): void;
declare function x509Parse(chain: Uint8Array, pem: Uint8Array): number;
declare function x509VerifyInfo(into: Uint8Array, linePrefix: Uint8Array, flags: number): number;
declare function sslConfigInit(config: Uint8Array): void;
declare function sslConfigFree(config: Uint8Array): void;
declare function sslConfigDefaults(config: Uint8Array, endpoint: number, transport: number, preset: number): number;
declare function sslConfAuthmode(config: Uint8Array, mode: number): void;
declare function sslConfRng(config: Uint8Array): void;
declare function sslConfCaChain(config: Uint8Array, chain: Uint8Array): void;
declare function sslConfOwnCert(config: Uint8Array, chain: Uint8Array, key: Uint8Array): number;
declare function sslInit(ssl: Uint8Array): void;
declare function sslFree(ssl: Uint8Array): void;
declare function sslSetup(ssl: Uint8Array, config: Uint8Array): number;
declare function sslSetHostname(ssl: Uint8Array, name: Uint8Array): number;
declare function sslSetBio(ssl: Uint8Array, socket: Uint8Array): void;
declare function sslHandshake(ssl: Uint8Array): number;
declare function sslGetVerifyResult(ssl: Uint8Array): number;
declare function sslGetPeerCert(ssl: Uint8Array, pointer: Uint8Array): void;
declare function sslRead(ssl: Uint8Array, into: Uint8Array): number;
declare function sslWrite(ssl: Uint8Array, data: Uint8Array): number;

// mbedtls/ssl.h and mbedtls/x509.h. A test holds these, and the two sizes below, against the headers.
const MBEDTLS_SSL_IS_CLIENT = 0;
const MBEDTLS_SSL_TRANSPORT_STREAM = 0;
const MBEDTLS_SSL_PRESET_DEFAULT = 0;
const MBEDTLS_SSL_VERIFY_REQUIRED = 2;
const MBEDTLS_ERR_SSL_WANT_READ = -0x6900;
const MBEDTLS_ERR_SSL_WANT_WRITE = -0x6880;
const MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY = -0x7880;
const MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET = -0x7b00;
const MBEDTLS_ERR_X509_CERT_VERIFY_FAILED = -0x2700;
const MBEDTLS_X509_EXT_SUBJECT_ALT_NAME = 0x20;

/** Room for any of mbedTLS's contexts. */
const CONTEXT_SIZE = 2048;
/** Where a parsed certificate lists its extensions. mbedTLS's own accessor is inline, and so has no symbol. */
const EXT_TYPES_OFFSET = 640;

/** A server sends one or two session tickets in a row. One that sends them without end must not hold up the loop. */
const MAX_TICKETS = 32;

function errorText(code: number): string {
  const text = Buffer.alloc(256);
  tlsStrerror(code, text);
  return fromCString(text);
}

function requireSuccess(code: number, operation: string): void {
  if (code < 0) throw new Error(`${operation}: ${errorText(code)}`);
}

/** mbedTLS knows PEM by a final NUL, which the length must count. */
function withNul(pem: Buffer): Buffer {
  return Buffer.concat([pem, Buffer.alloc(1)]);
}

function describeSource(what: string, source: PemSource): string {
  return source.text === "" && source.path !== "" ? `read the ${what} in ${source.path}` : `read the ${what}`;
}

/** One TLS connection over a socket that does not block. mbedTLS keeps the addresses of the buffers until `free`. */
export class TlsSession {
  readonly #ssl = Buffer.alloc(CONTEXT_SIZE);
  readonly #config = Buffer.alloc(CONTEXT_SIZE);
  readonly #authorities = Buffer.alloc(CONTEXT_SIZE);
  readonly #certificate = Buffer.alloc(CONTEXT_SIZE);
  readonly #key = Buffer.alloc(CONTEXT_SIZE);
  /** An mbedtls_net_context, which is just the descriptor. */
  readonly #socket = Buffer.alloc(4);
  /** Whether the last call that would have blocked needs room to write. Otherwise it needs bytes to read. */
  wantsToWrite = false;

  constructor() {
    sslInit(this.#ssl);
    sslConfigInit(this.#config);
    x509Init(this.#authorities);
    x509Init(this.#certificate);
    pkInit(this.#key);
  }

  /** Loads the certificates, and attaches the session to a socket. `host` is a DNS name or a bare IP address. */
  prepare(fd: number, host: string, settings: TlsSettings): void {
    const config = this.#config;
    requireSuccess(psaCryptoInit(), "start mbedTLS");
    const defaults = sslConfigDefaults(
      config,
      MBEDTLS_SSL_IS_CLIENT,
      MBEDTLS_SSL_TRANSPORT_STREAM,
      MBEDTLS_SSL_PRESET_DEFAULT,
    );
    requireSuccess(defaults, "set up TLS");
    sslConfAuthmode(config, MBEDTLS_SSL_VERIFY_REQUIRED);
    sslConfRng(config);
    // A positive result counts the certificates of a bundle that were skipped, while others could be read.
    const skipped = x509Parse(this.#authorities, withNul(readAuthorities(settings.authority)));
    requireSuccess(skipped, describeSource("certificate authority", settings.authority));
    sslConfCaChain(config, this.#authorities);
    if (isGiven(settings.certificate)) this.#loadClientCertificate(settings);
    requireSuccess(sslSetup(this.#ssl, config), "set up TLS");
    const name = settings.serverName === "" ? host : settings.serverName;
    requireSuccess(sslSetHostname(this.#ssl, cString(name)), "set the server's name");
    this.#socket.writeInt32LE(fd, 0);
    sslSetBio(this.#ssl, this.#socket);
  }

  #loadClientCertificate({ certificate, key }: TlsSettings): void {
    const parsed = x509Parse(this.#certificate, withNul(readPem(certificate)));
    requireSuccess(parsed, describeSource("client certificate", certificate));
    requireSuccess(pkParseKey(this.#key, withNul(readPem(key)), 0), describeSource("client key", key));
    requireSuccess(sslConfOwnCert(this.#config, this.#certificate, this.#key), "use the client certificate");
  }

  /** Takes the handshake as far as it can go now. Returns true once it is complete. */
  handshake(): boolean {
    const code = sslHandshake(this.#ssl);
    if (code === MBEDTLS_ERR_X509_CERT_VERIFY_FAILED) {
      throw new Error(`the server's certificate is not accepted: ${this.#verificationFaults()}`);
    }
    if (this.#resultOf(code, "TLS handshake") === WOULD_BLOCK) return false;
    if (this.#serverHasAltNames()) return true;
    // mbedTLS would go by the common name. Go does not, and a cluster's authority signs client certificates with any.
    throw new Error("the server's certificate is not accepted: it has no subject alternative name");
  }

  #verificationFaults(): string {
    const lines = Buffer.alloc(1024);
    x509VerifyInfo(lines, cString(""), sslGetVerifyResult(this.#ssl));
    return fromCString(lines).trim().split("\n").join(". ");
  }

  #serverHasAltNames(): boolean {
    const pointer = Buffer.alloc(POINTER_SIZE);
    sslGetPeerCert(this.#ssl, pointer);
    const certificate = dereference(pointer, EXT_TYPES_OFFSET + 4);
    if (certificate === undefined) return false;
    return (certificate.readInt32LE(EXT_TYPES_OFFSET) & MBEDTLS_X509_EXT_SUBJECT_ALT_NAME) !== 0;
  }

  /** Returns the number of bytes read, 0 at the end, or WOULD_BLOCK. */
  read(into: Buffer): number {
    let code = sslRead(this.#ssl, into);
    for (let tickets = 0; code === MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET && tickets < MAX_TICKETS; tickets++) {
      code = sslRead(this.#ssl, into);
    }
    return code === MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY ? 0 : this.#resultOf(code, "TLS read");
  }

  /** Returns the number of bytes written, or WOULD_BLOCK. The same bytes must then be offered again. */
  write(data: Buffer): number {
    return this.#resultOf(sslWrite(this.#ssl, data), "TLS write");
  }

  #resultOf(code: number, operation: string): number {
    this.wantsToWrite = code === MBEDTLS_ERR_SSL_WANT_WRITE;
    if (this.wantsToWrite || code === MBEDTLS_ERR_SSL_WANT_READ) return WOULD_BLOCK;
    requireSuccess(code, operation);
    return code;
  }

  free(): void {
    sslFree(this.#ssl);
    sslConfigFree(this.#config);
    x509Free(this.#authorities);
    x509Free(this.#certificate);
    pkFree(this.#key);
  }
}
