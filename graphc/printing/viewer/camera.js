// Zooming and panning: by wheel, drag, pinch and keys.

class Camera {
  static LEGIBLE = 0.3;  // below this zoom, text is not drawn

  constructor(canvas, world) {
    Object.assign(this, {canvas, world, x: 0, y: 0, zoom: 1, least: 0.1, pointers: new Map(), travel: 0});
    canvas.addEventListener("wheel", event => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoomBy(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), this.within(event));
    }, {passive: false});
    canvas.addEventListener("dblclick", event => this.zoomBy(Math.max(1.5, 0.8 / this.zoom), this.within(event)));
    canvas.addEventListener("pointerdown", event => { this.pointers.set(event.pointerId, this.within(event)); this.travel = 0; });
    addEventListener("pointermove", event => this.drag(event));
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, event => this.pointers.delete(event.pointerId));
    // The end of a drag is no click.
    canvas.addEventListener("click", event => this.travel > 4 && event.stopPropagation(), {capture: true});
  }

  get screen() { return this.canvas.getBoundingClientRect(); }

  within(event) { return [event.clientX - this.screen.left, event.clientY - this.screen.top]; }

  move(x, y, zoom = this.zoom) {
    Object.assign(this, {x, y, zoom});
    this.world.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
    this.canvas.classList.toggle("far", zoom < Camera.LEGIBLE);
  }

  drag(event) {
    const from = this.pointers.get(event.pointerId), to = this.within(event);
    if (!from) return;
    const other = [...this.pointers.values()].find(point => point !== from);
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    this.pointers.set(event.pointerId, to);
    this.travel += distance(from, to);
    if (other) this.zoomBy(distance(to, other) / distance(from, other), other);
    else this.move(this.x + to[0] - from[0], this.y + to[1] - from[1]);
  }

  zoomBy(factor, [x, y] = [this.screen.width / 2, this.screen.height / 2]) {
    const ratio = Math.min(Math.max(this.zoom * factor, this.least), 4) / this.zoom;
    this.move(x + (this.x - x) * ratio, y + (this.y - y) * ratio, this.zoom * ratio);
  }

  centre(box, zoom) {
    const {width, height} = this.screen;
    this.move(width / 2 - (box.x + box.width / 2) * zoom, height / 2 - (box.y + box.height / 2) * zoom, zoom);
  }

  fit(box) {
    const {width, height} = this.screen, margin = 36;
    const zoom = Math.max(1e-4, Math.min(1.15, (width - margin) / box.width, (height - margin) / box.height));
    this.least = zoom / 2;
    this.centre(box, zoom);
  }

  sees(box) {
    const [left, top] = [this.x + box.x * this.zoom, this.y + box.y * this.zoom];
    return left >= 0 && top >= 0 && left + box.width * this.zoom <= this.screen.width && top + box.height * this.zoom <= this.screen.height;
  }
}
