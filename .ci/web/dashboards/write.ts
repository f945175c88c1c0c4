import { writeFileSync } from "node:fs";

import { FILES, FOLDER } from "./files.js";

for (const [name, text] of FILES) writeFileSync(new URL(name, FOLDER), text);
