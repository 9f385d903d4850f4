// What the whole page shares: a tooltip, the terms, links into closed sections, and hints that a table scrolls.
"use strict";

function element(tag, parent, text = "", className = "") {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const dataOf = (holder) => JSON.parse(holder.querySelector("script").textContent);
const tip = document.getElementById("the-tooltip");
let tipOwner = null;

function showTip(owner, text) {
  tipOwner = owner;
  Object.assign(tip, { textContent: text, hidden: false }).style.left = 0;
  const box = owner.getBoundingClientRect();
  const left = clamp(box.left + (box.width - tip.offsetWidth) / 2, 4, document.documentElement.clientWidth - tip.offsetWidth - 4);
  const top = box.top > tip.offsetHeight + 4 ? box.top - tip.offsetHeight - 2 : box.bottom + 2; // above, clear of a finger
  Object.assign(tip.style, { left: `${left + scrollX}px`, top: `${top + scrollY}px` });
}

function hideTipOnLeaving(target) {
  const hide = () => target.contains(tipOwner) && (tip.hidden = true);
  target.addEventListener("blur", hide);
  target.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && hide());
}
addEventListener("keydown", (event) => event.key === "Escape" && (tip.hidden = true));
addEventListener("pointerdown", () => (tip.hidden = true), { capture: true });

function giveTip(owner) {
  for (const kind of ["pointerenter", "pointerup"]) owner.addEventListener(kind, () => showTip(owner, owner.dataset.tip));
  hideTipOnLeaving(owner);
}

// A term is marked where it is first seen: in a closed section only if it is nowhere else.
function markTerms() {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    if (parent.closest("p, li, figcaption, th, td") && !parent.closest("a, summary, .logic, .note, #live, #explore")) texts.push(walker.currentNode);
  }
  const isClosed = (text) => text.parentElement.closest("details:not([open])") !== null;
  texts.sort((one, other) => isClosed(one) - isClosed(other));
  for (const [term, meaning] of Object.entries(dataOf(document.getElementById("the-terms")))) {
    const pattern = new RegExp(`\\b${term}s?\\b`, "i");
    const at = texts.findIndex((text) => pattern.test(text.data));
    if (at < 0) continue;
    const match = pattern.exec(texts[at].data);
    const word = texts[at].splitText(match.index);
    texts.splice(at + 1, 0, word.splitText(match[0].length));
    const button = element("button", word.parentElement, match[0], "term");
    word.replaceWith(button);
    button.setAttribute("aria-description", meaning);
    for (const kind of ["pointerenter", "focus", "click"]) button.addEventListener(kind, () => showTip(button, `${term}: ${meaning}.`));
    hideTipOnLeaving(button);
  }
}

function reveal(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  for (let closed = target; (closed = closed?.closest("details:not([open])")); ) closed.open = true;
  return target;
}
addEventListener("click", (event) => reveal(event.target.closest("a[href^='#']")?.hash ?? ""));

const menu = document.querySelector("nav");
const clearMenu = () => (document.documentElement.style.scrollPaddingTop = `${menu.offsetHeight + 8}px`);
clearMenu();
new ResizeObserver(clearMenu).observe(menu);

const overflows = new ResizeObserver((entries) => requestAnimationFrame(() => {
  for (const { target } of entries) {
    if (target.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 1)) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
}));
