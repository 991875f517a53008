// Puts the panes together, and keeps the address bar on the selected task.

import { access, getCard, getExtendedCard } from "./api.js";
import { drawCard, takesData } from "./card.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, say } from "./dom.js";
import { Inspector } from "./inspector.js";
import { SignIn } from "./sign-in.js";
import { TaskList } from "./task-list.js";

const layout = document.body.dataset;
const conversation = new Conversation({
  onStatus,
  onChunk: () => inspector.updateJson(),
  onInspect: () => showPane("details", { focus: true }),
});
const composer = new Composer(conversation);
const inspector = new Inspector(conversation);
const taskList = new TaskList(conversation, openTask);
let selectedId = "";

const report = (error) => say(byId("page-error"), error?.message ?? "");
const linkedId = () => new URLSearchParams(location.hash.slice(1)).get("task");

function onStatus() {
  const id = conversation.task?.id ?? "";
  if (id !== selectedId) {
    selectedId = id;
    linkTo(id);
    showSide(id ? "details" : "agent");
    report(null);
  }
  composer.update();
  inspector.update();
  taskList.markSelected();
  taskList.refresh();
}

function linkTo(task) {
  history.replaceState(null, "", task ? `#${new URLSearchParams({ task })}` : location.pathname);
}

// A narrow window shows one pane. A wide one shows the tasks, the chat and one side pane.
function showPane(name, { focus = false } = {}) {
  layout.pane = name;
  showSide(["details", "agent"].includes(name) ? name : layout.side);
  if (focus) byId(name).focus();
}

function showSide(name) {
  layout.side = name;
  const shown = (tab) => byId(tab.value).checkVisibility();
  for (const tab of byId("panes").children) tab.ariaCurrent = String(shown(tab));
}

function startTyping() {
  showPane("chat");
  composer.focus();
}

async function openTask(id) {
  report(null);
  try {
    await conversation.open(id);
    showPane("chat", { focus: !byId("chat").checkVisibility() });
    showSide("details");
  } catch (error) {
    report(error);
  }
}

function useCard(card) {
  const extensions = card.capabilities.extensions ?? [];
  for (const { uri, required } of extensions) if (required) access.extensions.add(uri);
  inspector.card = card;
  byId("chat").inert = false;
  composer.offerData(takesData(card));
  drawCard(card, {
    onExample(text) {
      showPane("chat");
      composer.suggest(text);
    },
    onExtensions: () => inspector.drawWire(),
  });
}

async function start() {
  const card = await getCard();
  const signIn = new SignIn(card, () => enter().catch(report));

  // Nothing that one caller saw stays on the page for the next.
  async function enter() {
    const { credential } = access;
    const id = linkedId();
    report(null);
    useCard(card);
    taskList.reset(!signIn.needed);
    conversation.clear();
    linkTo(id);
    if (signIn.needed) return;
    startTyping();
    if (id) await openTask(id);
    if (credential && card.capabilities.extendedAgentCard) {
      const extended = await getExtendedCard();
      if (credential === access.credential) useCard(extended);
    }
  }

  addEventListener("hashchange", () => linkedId() && openTask(linkedId()));
  if (signIn.needed) signIn.ask();
  await enter();
}

for (const tab of byId("panes").children) tab.onclick = () => showPane(tab.value);
addEventListener("resize", () => showSide(layout.side));
byId("skip").onclick = startTyping;
byId("new-chat").onclick = () => {
  conversation.clear();
  linkTo("");
  report(null);
  startTyping();
};
showPane("chat");
start().catch(report);
