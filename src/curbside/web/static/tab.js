// This tab's name, under which the server keeps its leases on photos and its actions to undo.

// The name must outlive a reload, but a duplicated tab must not inherit it. Both get a copy of the session storage, so
// the name is kept there only while the page is not showing.
export const tab = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new Uint32Array(3)).join("-");

sessionStorage.removeItem("tab");
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));
