// Builds the page. Strings only ever become text nodes, so nothing is parsed as markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.hint", {title}, "words", node)`. The properties are optional; empty children drop out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Moves only what is out of place, since a node that moves loses focus and selection. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/** Writing the same words again would make a screen reader repeat them. */
export function say(node, words) {
  if (node.textContent !== words) node.textContent = words;
}

export const button = (label, onclick, properties = {}) =>
  el("button.quiet", { type: "button", onclick, ...properties }, label);

/** A link to a web address. Anything else, such as `javascript:`, stays text. */
export function link(url, label = url) {
  if (!/^https?:\/\/\S+$/i.test(url)) return el("code", url);
  return el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** The rows of a `dl`, leaving out those with no value. */
export const facts = (rows) =>
  Object.entries(rows).map(([name, value]) => value && [el("dt", name), el("dd", value)]);

export function copyButton(what, getText) {
  const copy = async () => {
    node.textContent = await writeClipboard(getText()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (node.textContent = "Copy"), 1500);
  };
  const node = button("Copy", copy, { ariaLabel: `Copy ${what}` });
  return node;
}

async function writeClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on plain HTTP, away from localhost, has only the older way.
  const write = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", write);
  if (!copied) throw new Error("the browser refused to copy");
}

export function download(name, content) {
  // Never the sender's media type: a blob has this page's origin, and HTML in it would too.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
