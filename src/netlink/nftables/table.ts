// Requests about one nftables table. None of these touches a socket.
import { addressSize, type Family } from "../../ip/address.ts";
import { netfilterRequest, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, type Request } from "../codec.ts";
import {
  NFNL_SUBSYS_NFTABLES,
  NFTA_CHAIN_HOOK,
  NFTA_CHAIN_NAME,
  NFTA_CHAIN_TABLE,
  NFTA_CHAIN_TYPE,
  NFTA_CHAIN_USERDATA,
  NFTA_HOOK_HOOKNUM,
  NFTA_HOOK_PRIORITY,
  NFTA_LIST_ELEM,
  NFTA_RULE_CHAIN,
  NFTA_RULE_COMPAT,
  NFTA_RULE_COMPAT_FLAGS,
  NFTA_RULE_COMPAT_PROTO,
  NFTA_RULE_EXPRESSIONS,
  NFTA_RULE_HANDLE,
  NFTA_RULE_TABLE,
  NFTA_RULE_USERDATA,
  NFTA_SET_ELEM_KEY,
  NFTA_SET_ELEM_LIST_ELEMENTS,
  NFTA_SET_ELEM_LIST_SET,
  NFTA_SET_ELEM_LIST_TABLE,
  NFTA_SET_ELEM_USERDATA,
  NFTA_SET_ID,
  NFTA_SET_KEY_LEN,
  NFTA_SET_KEY_TYPE,
  NFTA_SET_NAME,
  NFTA_SET_TABLE,
  NFTA_TABLE_NAME,
  NFTA_TABLE_USERDATA,
  NFT_MSG_DELCHAIN,
  NFT_MSG_DELRULE,
  NFT_MSG_DELSET,
  NFT_MSG_DELSETELEM,
  NFT_MSG_DELTABLE,
  NFT_MSG_GETCHAIN,
  NFT_MSG_GETRULE,
  NFT_MSG_GETSET,
  NFT_MSG_GETSETELEM,
  NFT_MSG_GETTABLE,
  NFT_MSG_NEWCHAIN,
  NFT_MSG_NEWRULE,
  NFT_MSG_NEWSET,
  NFT_MSG_NEWSETELEM,
  NFT_MSG_NEWTABLE,
} from "./abi.ts";
import { type Hook, USERDATA_COMMENT, USERDATA_SEAL } from "./decode.ts";
import { addData, nftFamily, RuleBody } from "./expressions.ts";

// The nft program defines these data types and this limit in bytes. The kernel stores types and comments unread.
const TYPE_IPV4_ADDR = 7;
const TYPE_IPV6_ADDR = 8;
export const MAX_NFT_COMMENT_BYTES = 127;

export interface SetElement {
  readonly key: Buffer;
  readonly comment: string;
}

function encodeComment(comment: string): Buffer {
  const text = Buffer.from(comment).subarray(0, MAX_NFT_COMMENT_BYTES);
  return Buffer.concat([Buffer.from([USERDATA_COMMENT, text.length + 1]), text, Buffer.alloc(1)]);
}

/** Seals a new rule that has no comment. The seal is user data that saving and loading the ruleset loses. */
export function sealRule(rule: Request): void {
  rule.bytes(NFTA_RULE_USERDATA, Buffer.from([USERDATA_SEAL, 1, 1]));
}

/** Adds a comment to a request that makes a table. Kernels before 5.10 ignore it. */
export function withTableComment(table: Request, comment: string): Request {
  table.bytes(NFTA_TABLE_USERDATA, encodeComment(comment));
  return table;
}

/** Adds a comment to a request that makes a chain. Kernels before 5.10 ignore it. */
export function withChainComment(chain: Request, comment: string): Request {
  chain.bytes(NFTA_CHAIN_USERDATA, encodeComment(comment));
  return chain;
}

/** Tells the iptables extensions of a new rule which protocol it matches. The kernel refuses a port match without that. */
export function declareProtocol(rule: Request, protocol: number): void {
  rule.nested(NFTA_RULE_COMPAT, () => {
    rule.u32be(NFTA_RULE_COMPAT_PROTO, protocol);
    rule.u32be(NFTA_RULE_COMPAT_FLAGS, 0);
  });
}

/** Builds the requests for one table. Each `ensure…` request also succeeds if its object exists. */
export class Table {
  readonly family: number;
  readonly name: string;

  constructor(family: number, name: string) {
    this.family = family;
    this.name = name;
  }

  #request(type: number, flags: number, tableAttribute: number): Request {
    const request = netfilterRequest(NFNL_SUBSYS_NFTABLES, type, flags, this.family);
    request.string(tableAttribute, this.name);
    return request;
  }

  #chainRequest(type: number, flags: number, chain: string): Request {
    const request = this.#request(type, flags, NFTA_CHAIN_TABLE);
    request.string(NFTA_CHAIN_NAME, chain);
    return request;
  }

  #ruleRequest(type: number, flags: number, chain: string): Request {
    const request = this.#request(type, flags, NFTA_RULE_TABLE);
    request.string(NFTA_RULE_CHAIN, chain);
    return request;
  }

  #elementRequest(type: number, flags: number, set: string, elements: readonly SetElement[]): Request {
    const request = this.#request(type, flags, NFTA_SET_ELEM_LIST_TABLE);
    request.string(NFTA_SET_ELEM_LIST_SET, set);
    if (flags === NLM_F_DUMP) return request;
    request.nested(NFTA_SET_ELEM_LIST_ELEMENTS, () => {
      for (const { key, comment } of elements) {
        request.nested(NFTA_LIST_ELEM, () => {
          addData(request, NFTA_SET_ELEM_KEY, key);
          if (comment !== "") request.bytes(NFTA_SET_ELEM_USERDATA, encodeComment(comment));
        });
      }
    });
    return request;
  }

  ensure(): Request {
    return this.#request(NFT_MSG_NEWTABLE, NLM_F_CREATE, NFTA_TABLE_NAME);
  }

  get(): Request {
    return this.#request(NFT_MSG_GETTABLE, 0, NFTA_TABLE_NAME);
  }

  delete(): Request {
    return this.#request(NFT_MSG_DELTABLE, 0, NFTA_TABLE_NAME);
  }

  ensureChain(chain: string): Request {
    return this.#chainRequest(NFT_MSG_NEWCHAIN, NLM_F_CREATE, chain);
  }

  /** The kernel answers EEXIST if the chain exists. */
  createChain(chain: string): Request {
    return this.#chainRequest(NFT_MSG_NEWCHAIN, NLM_F_CREATE | NLM_F_EXCL, chain);
  }

  ensureBaseChain(chain: string, hook: Hook): Request {
    const request = this.ensureChain(chain);
    request.nested(NFTA_CHAIN_HOOK, () => {
      request.u32be(NFTA_HOOK_HOOKNUM, hook.number);
      request.u32be(NFTA_HOOK_PRIORITY, hook.priority);
    });
    request.string(NFTA_CHAIN_TYPE, hook.type);
    return request;
  }

  getChain(chain: string): Request {
    return this.#chainRequest(NFT_MSG_GETCHAIN, 0, chain);
  }

  flushChain(chain: string): Request {
    return this.#ruleRequest(NFT_MSG_DELRULE, 0, chain);
  }

  deleteChain(chain: string): Request {
    return this.#chainRequest(NFT_MSG_DELCHAIN, 0, chain);
  }

  #newRule(flags: number, chain: string, comment: string, fill: (rule: RuleBody) => void): Request {
    const request = this.#ruleRequest(NFT_MSG_NEWRULE, NLM_F_CREATE | flags, chain);
    request.nested(NFTA_RULE_EXPRESSIONS, () => {
      fill(new RuleBody(request));
    });
    if (comment !== "") request.bytes(NFTA_RULE_USERDATA, encodeComment(comment));
    return request;
  }

  appendRule(chain: string, comment: string, fill: (rule: RuleBody) => void): Request {
    return this.#newRule(NLM_F_APPEND, chain, comment, fill);
  }

  /** Puts the rule first in its chain. */
  insertRule(chain: string, comment: string, fill: (rule: RuleBody) => void): Request {
    return this.#newRule(0, chain, comment, fill);
  }

  deleteRule(chain: string, handle: Buffer): Request {
    const request = this.flushChain(chain);
    request.bytes(NFTA_RULE_HANDLE, handle);
    return request;
  }

  listRules(chain: string): Request {
    return this.#ruleRequest(NFT_MSG_GETRULE, NLM_F_DUMP, chain);
  }

  #setRequest(type: number, flags: number, set: string): Request {
    const request = this.#request(type, flags, NFTA_SET_TABLE);
    request.string(NFTA_SET_NAME, set);
    return request;
  }

  ensureAddressSet(set: string, family: Family): Request {
    const request = this.#setRequest(NFT_MSG_NEWSET, NLM_F_CREATE, set);
    request.u32be(NFTA_SET_KEY_TYPE, family === 4 ? TYPE_IPV4_ADDR : TYPE_IPV6_ADDR);
    request.u32be(NFTA_SET_KEY_LEN, addressSize(family));
    request.u32be(NFTA_SET_ID, 1); // required, though we refer to sets by name
    return request;
  }

  deleteSet(set: string): Request {
    return this.#setRequest(NFT_MSG_DELSET, 0, set);
  }

  getSet(set: string): Request {
    return this.#setRequest(NFT_MSG_GETSET, 0, set);
  }

  listSets(): Request {
    return this.#request(NFT_MSG_GETSET, NLM_F_DUMP, NFTA_SET_TABLE);
  }

  /** Adds elements. An element that exists keeps its comment. */
  ensureElements(set: string, elements: readonly SetElement[]): Request {
    return this.#elementRequest(NFT_MSG_NEWSETELEM, NLM_F_CREATE, set, elements);
  }

  createElement(set: string, element: SetElement): Request {
    return this.#elementRequest(NFT_MSG_NEWSETELEM, NLM_F_CREATE | NLM_F_EXCL, set, [element]);
  }

  deleteElement(set: string, key: Buffer): Request {
    return this.#elementRequest(NFT_MSG_DELSETELEM, 0, set, [{ key, comment: "" }]);
  }

  getElement(set: string, key: Buffer): Request {
    return this.#elementRequest(NFT_MSG_GETSETELEM, 0, set, [{ key, comment: "" }]);
  }

  listElements(set: string): Request {
    return this.#elementRequest(NFT_MSG_GETSETELEM, NLM_F_DUMP, set, []);
  }
}

export function ipTable(family: Family, name: string): Table {
  return new Table(nftFamily(family), name);
}
