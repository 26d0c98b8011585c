// What every act works with: the twins, the model of what they were asked, and the seeded choices.
import type { Random } from "../../support/random.ts";
import { Model } from "./model.ts";
import type { Backend, Twin } from "./twin.ts";

/** Something that can happen on a node. It happens on both twins. */
export interface Act {
  /** Its odds beside the other acts. 0 means that it cannot happen now. */
  readonly weight: (scene: Scene) => number;
  readonly run: (scene: Scene) => Promise<void>;
}

export class Scene {
  readonly model = new Model();
  readonly backend: Backend;
  readonly random: Random;
  /** The twin that always has upstream's plugins. */
  readonly theirs: Twin;
  readonly ours: Twin;
  /** What has happened, in words. */
  readonly steps: string[] = [];

  constructor(backend: Backend, random: Random, theirs: Twin, ours: Twin) {
    this.backend = backend;
    this.random = random;
    this.theirs = theirs;
    this.ours = ours;
  }

  note(text: string) {
    this.steps.push(text);
  }

  /** Returns upstream's result, and then ours. */
  both<T>(action: (twin: Twin) => Promise<T>) {
    return Promise.all([action(this.theirs), action(this.ours)]);
  }

  /** Notes a script, and runs it on both hosts. */
  async sh(script: string) {
    this.note(script);
    await this.both((twin) => twin.sh(script));
  }
}
