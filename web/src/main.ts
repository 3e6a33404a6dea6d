import "asciinema-player/dist/bundle/asciinema-player.css";
import "./styles/base.css";
import "./styles/files.css";
import "./styles/frame.css";
import "./styles/picker.css";
import "./styles/sessions.css";
import { explain, sleep } from "./api";
import { App, TOKEN_LOST } from "./app";
import { type Identity, identify, recall, remember } from "./auth";
import { el, fill, notice } from "./dom";
import { signIn } from "./signin";
import { forgetTerminals } from "./terminal/workspace";

const RETRY_MS = 2000;

/** Waits out an outage, which must not cost the user their token. */
async function identifyAtStart(known: Identity | undefined): Promise<Identity | undefined> {
  for (;;) {
    try {
      return await identify(known?.secret ?? "", known?.region ?? "");
    } catch (error) {
      const waiting = notice("Waiting for the server", `${explain(error)} Trying again…`);
      fill(document.body, el("main", { class: "signin" }, waiting));
      await sleep(RETRY_MS);
    }
  }
}

const known = recall();
const identity = (await identifyAtStart(known)) ?? (known?.secret ? undefined : known);
remember(identity);
if (!identity) forgetTerminals();
fill(document.body);
new App(identity ?? (await signIn(known ? TOKEN_LOST : "")));
