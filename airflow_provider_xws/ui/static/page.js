// Airflow shows this page in a frame of the same origin. Opened on its own, `parent` is the page itself.
const airflow = parent.document;

function followTheme() {
  const chosen = ["dark", "light"].find((theme) => airflow.documentElement.classList.contains(theme));
  document.documentElement.style.colorScheme = chosen ?? "";
}

if (parent !== window) {
  followTheme();
  const observer = new MutationObserver(followTheme);
  observer.observe(airflow.documentElement, { attributeFilter: ["class"] });
  addEventListener("pagehide", () => observer.disconnect());

  // Links cannot leave that frame, so Airflow's own document follows them.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href][target]");
    if (!link) return;
    event.preventDefault();
    const target = event.ctrlKey || event.metaKey ? "_blank" : link.target;
    Object.assign(airflow.createElement("a"), { href: link.href, rel: link.rel, target }).click();
  });
}

addEventListener("DOMContentLoaded", async () => {
  const section = document.querySelector("[data-fetch]");
  if (!section) return;
  const reply = await fetch(section.dataset.fetch).catch(() => null);
  if (reply?.ok) section.innerHTML = await reply.text();
  else section.querySelector("p").textContent = "Airflow did not send the timeline. Reload the page to try again.";
});
