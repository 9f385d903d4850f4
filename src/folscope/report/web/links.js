// A link opens the closed section that its target is in.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  let closed = link && document.getElementById(link.getAttribute("href").slice(1));
  while ((closed = closed?.closest("details:not([open])"))) closed.open = true;
});

// A download comes from the page itself, so that it works when the page has been sent alone.
for (const link of document.querySelectorAll("a[data-gzip]")) {
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    const zipped = new Blob([Uint8Array.from(atob(link.dataset.gzip), (letter) => letter.charCodeAt(0))]);
    const file = await new Response(zipped.stream().pipeThrough(new DecompressionStream("gzip"))).blob();
    const name = link.getAttribute("href").split("/").pop();
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
  });
}
