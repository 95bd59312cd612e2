// Embeds each sequence's tokens from its cursor on, a token to a workgroup.
//   records  [sequences, length]
//   cursors  [sequences]
//   out      [sequences, tokens, width]
#include "common/embedding.wgsl"

fn run(row: u32) {
    let sequence = row / params.tokens;
    let position = cursors[sequence].position + row % params.tokens;
    embed(records[sequence * params.length + position].token, position, row);
}
