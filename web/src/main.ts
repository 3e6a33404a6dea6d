import "./styles/base.css";
import "./styles/files.css";
import "./styles/frame.css";
import "./styles/page.css";
import "./styles/picker.css";
import "./styles/sessions.css";
import { explain, sleep } from "./api";
import { App } from "./app";
import { type Identity, identify, isAccepted, recall, remember } from "./auth";
import { problem } from "./dialog";
import { el, fill, notice } from "./dom";
import { finishOidc, takeAnswer } from "./signin/login";
import { explainLoss, signIn } from "./signin/page";
import { dropEarlierAddress } from "./visit";

const RETRY_MS = 2000;

/** Waits out an outage, which must not cost the user their token. */
async function identifyAtStart(known: Identity | undefined): Promise<Identity | undefined> {
  for (;;) {
    try {
      if (!known?.secret) return await identify("", "");
      return (await isAccepted(known)) ? known : undefined;
    } catch (error) {
      const waiting = notice("Waiting for the server", `${explain(error)} Trying again…`);
      fill(document.body, el("main", { class: "signin" }, waiting));
      await sleep(RETRY_MS);
    }
  }
}

async function whoIsThis(): Promise<Identity> {
  const answer = takeAnswer();
  const known = recall();
  // A link with a made-up answer must not sign anybody out.
  if (answer && !known?.secret) {
    fill(document.body, el("main", { class: "signin" }, notice("Signing in…", "")));
    try {
      return await finishOidc(answer);
    } catch (error) {
      return signIn(problem(explain(error)));
    }
  }
  const identity = (await identifyAtStart(known)) ?? (known?.secret ? undefined : known);
  remember(identity);
  return identity ?? signIn(known && explainLoss(known));
}

function enter(identity: Identity): void {
  fill(document.body);
  new App(identity, (reason) => void signIn(reason).then(enter));
}

// A page that Back revives may be that of a user who has signed out since.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  fill(document.body);
  location.reload();
});
addEventListener("hashchange", dropEarlierAddress);
dropEarlierAddress();
enter(await whoIsThis());
