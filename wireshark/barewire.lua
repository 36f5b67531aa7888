-- A Wireshark dissector for barewire's reliable protocol, as docs/wire-format.md specifies it.
-- It reads captures of version 1 too, whose handshakes and Close are shorter, whose Ack has bitmaps, and which has fewer records.
--
--     wireshark -X lua_script:barewire.lua

-- The parts of Wireshark's API that are used here.

---@class TvbRange
---@overload fun(offset: integer, length: integer?): TvbRange
---@field len fun(self: TvbRange): integer
---@field le_uint fun(self: TvbRange): integer
---@field raw fun(self: TvbRange): string

---@class Tvb
---@overload fun(offset: integer?, length: integer?): TvbRange
---@field len fun(self: Tvb): integer
---@field reported_len fun(self: Tvb): integer

---@class TreeItem
---@field add fun(self: TreeItem, field: userdata, ...: any): TreeItem
---@field add_le fun(self: TreeItem, field: userdata, range: TvbRange): TreeItem
---@field add_proto_expert_info fun(self: TreeItem, expert: userdata): TreeItem
---@field append_text fun(self: TreeItem, text: string): TreeItem
---@field set_generated fun(self: TreeItem): TreeItem

---@class Pinfo
---@field cols { protocol: string, info: string }
---@field conversation userdata

local PREFIX, HEADER, PIECE_HEADER, CRC = 8, 32, 8, 4
-- The length of a handshake packet in each version that is known.
local HANDSHAKES = { 40, 54 }
-- The bits of a bitmap of version 1.
local SPAN = 1024
local WRAP = 2 ^ 32

local KINDS = { "Hello", "Reset", "Welcome", "Confirm", "Ready", "Data", "Piece", "Ack", "Close" }
local REASONS = { [0] = "Unknown connection", "Version", "Job key", "Not admitted", "MTU", "Violation", "Secret" }
local RECORDS = {
    "Message", "Write", "Read", "Atomic", "Fetch", "More", "Resume", "Connect", "Accept", "Reject", "Shutdown",
    "Found", "Abort",
    [16] = "Grant", [17] = "Granted", [18] = "Result", [19] = "Revoked", [20] = "Deny", [21] = "Refuse", [22] = "Sweep",
    [23] = "Seek", [24] = "Keep", [25] = "Withdraw", [26] = "Withdrawn", [27] = "Closing",
}
local OPERATIONS = {
    [0] = "Min", "Max", "Sum", "Product", "LogicalOr", "LogicalAnd", "BitOr", "BitAnd", "LogicalXor", "BitXor",
    "Read", "Write", "SwapIfEqual", "SwapIfNotEqual", "SwapIfLessOrEqual", "SwapIfLess", "SwapIfGreaterOrEqual",
    "SwapIfGreater", "MaskedSwap",
}
local DATATYPES = { [0] = "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "i128", "u128", "f32", "f64" }
-- From the lowest bit up.
local FLAGS = {
    { "holds_requests", "Holds requests" }, { "holds_replies", "Holds replies" },
    { "stops_requests", "Stops requests" }, { "stops_replies", "Stops replies" },
    { "reply", "Reply lane" }, { "ack_now", "Acknowledge now" }, { "limited", "Limited" }, { "repeat", "Repeat" },
}
local REPLY, REPEAT = 4, 7
local LANES = { [0] = "requests", "replies" }

local protocol = Proto("barewire", "barewire")

---@type table<string, userdata>
local fields = {}
for _, field in ipairs({
    { "version", "uint8", "Version" },
    { "kind", "uint8", "Kind", base.DEC, KINDS },
    { "index", "uint16", "Receiver's index" },
    { "token", "uint32", "Token", base.HEX },
    { "flags", "uint8", "Flags", base.HEX },
    { "congestion", "uint8", "Congestion marks" },
    { "grant", "uint16", "Grant" },
    { "seq", "uint32", "Sequence number" },
    { "ack.requests", "uint32", "Next request" },
    { "ack.replies", "uint32", "Next reply" },
    { "stamp", "uint32", "Stamp" },
    { "echo", "uint32", "Echo" },
    { "bitmap", "bytes", "Bitmap" },
    { "sack.count", "uint8", "SACK ranges" },
    { "sack.start", "uint16", "Start of a range" },
    { "sack.end", "uint16", "End of a range" },
    { "held.requests", "uint32", "Held request" },
    { "held.replies", "uint32", "Held reply" },
    { "piece.crc", "uint32", "Fragment's CRC", base.HEX },
    { "piece.length", "uint16", "Fragment's length" },
    { "piece.number", "uint16", "Piece number" },
    { "piece.bytes", "bytes", "Piece" },
    { "own_index", "uint16", "Sender's index" },
    { "longest", "uint16", "Longest packet" },
    { "own_token", "uint32", "Sender's token", base.HEX },
    { "proof", "bytes", "Proof of the job key" },
    { "life", "uint32", "Sender's life", base.HEX },
    { "max_window", "uint16", "Largest window" },
    { "secret_proof", "bytes", "Proof of the secret" },
    { "end", "uint32", "End of the requests" },
    { "reason", "uint8", "Reason", base.DEC, REASONS },
    { "crc", "uint32", "CRC-32C", base.HEX },
    { "record", "none", "Record" },
    { "record.kind", "uint8", "Kind", base.DEC, RECORDS },
    { "record.present", "uint8", "Fields present, and flags", base.HEX },
    { "record.length", "uint16", "Payload length" },
    { "record.id", "uint32", "Id" },
    { "record.tag", "uint64", "Tag" },
    { "record.key", "uint64", "Key", base.HEX },
    { "record.data", "uint64", "Completion data" },
    { "record.offset", "uint64", "Offset" },
    { "record.ignore", "uint64", "Bits to ignore", base.HEX },
    { "record.total", "uint64", "Total" },
    { "record.eager", "uint64", "Eager bytes" },
    { "record.name", "uint64", "Id to answer with" },
    { "record.extra", "uint64", "Extra", base.HEX },
    { "record.operation", "uint8", "Operation", base.DEC, OPERATIONS },
    { "record.datatype", "uint8", "Datatype", base.DEC, DATATYPES },
    { "record.payload", "bytes", "Payload" },
}) do
    local name, type, label, radix, names = field[1], field[2], field[3], field[4], field[5]
    fields[name] = ProtoField.new(label, "barewire." .. name, ftypes[type:upper()], names, radix)
end
for place, flag in ipairs(FLAGS) do
    fields[flag[1]] = ProtoField.bool("barewire.flags." .. flag[1], flag[2], 8, nil, bit.lshift(1, place - 1))
end
protocol.fields = fields

local experts = {
    crc = ProtoExpert.new("barewire.bad_crc", "Wrong CRC", expert.group.CHECKSUM, expert.severity.ERROR),
    short = ProtoExpert.new("barewire.malformed", "Malformed", expert.group.MALFORMED, expert.severity.ERROR),
    cut = ProtoExpert.new("barewire.cut", "Not captured whole", expert.group.UNDECODED, expert.severity.NOTE),
    repeated = ProtoExpert.new("barewire.retransmission", "Sent before", expert.group.SEQUENCE, expert.severity.NOTE),
}
protocol.experts = experts

---@type integer[]
local remainders = {}
for byte = 0, 255 do
    local remainder = byte
    for _ = 1, 8 do
        remainder = bit.bxor(bit.rshift(remainder, 1), bit.band(-bit.band(remainder, 1), 0x82f63b78))
    end
    remainders[byte] = remainder
end

---@param packet Tvb
---@return boolean
local function has_right_crc(packet)
    local bytes, crc = packet(0, packet:len() - CRC):raw(), bit.bnot(0)
    for at = 1, #bytes do
        crc = bit.bxor(bit.rshift(crc, 8), remainders[bit.band(bit.bxor(crc, bytes:byte(at)), 255)])
    end
    return bit.bnot(crc) % WRAP == packet(packet:len() - CRC):le_uint()
end

---@param value integer
---@param place integer
---@return boolean
local function has_bit(value, place)
    return bit.band(bit.rshift(value, place), 1) == 1
end

---Goes through a packet, from after its prefix up to its CRC.
---@class Reader
---@field packet Tvb
---@field at integer
---@field limit integer
---@field version integer
local Reader = {}
Reader.__index = Reader

---@param length integer
---@return boolean
function Reader:has(length)
    return self.at + length <= self.limit
end

---Shows the next bytes as a field.
---@param tree TreeItem
---@param name string
---@param length integer
---@return TvbRange, TreeItem
function Reader:show(tree, name, length)
    local range = self.packet(self.at, length)
    self.at = self.at + length
    return range, tree:add_le(fields[name], range)
end

---The names of a record's optional fields, some of which depend on its kind.
---@param kind string
---@return string[]
local function optional_fields(kind)
    local extra = ({ Message = "eager", Grant = "name", Atomic = "operation", Fetch = "operation" })[kind] or "extra"
    local has_tag = kind == "Message" or kind == "Seek" or kind == "Found"
    return { has_tag and "tag" or "key", "data", kind == "Seek" and "ignore" or "offset", "total", extra }
end

---@param reader Reader
---@param tree TreeItem
---@return string? kind # nil if it is malformed
local function record(reader, tree)
    if not reader:has(8) then return nil end
    local start = reader.packet(reader.at, 4)
    local kind, present, length = RECORDS[start(0, 1):le_uint()], start(1, 1):le_uint(), start(2, 2):le_uint()
    local whole = 8 + length
    for place = 0, 4 do
        whole = whole + (has_bit(present, place) and 8 or 0)
    end
    if not kind or present >= (reader.version == 1 and 32 or 128) or not reader:has(whole) then return nil end

    local item = tree:add(fields.record, reader.packet(reader.at, whole)):append_text(": " .. kind)
    if has_bit(present, 5) then item:append_text(", void") end
    if has_bit(present, 6) then item:append_text(", wants a grant") end
    reader:show(item, "record.kind", 1)
    reader:show(item, "record.present", 1)
    reader:show(item, "record.length", 2)
    reader:show(item, "record.id", 4)
    for place, name in ipairs(optional_fields(kind)) do
        if has_bit(present, place - 1) and name == "operation" then
            reader:show(item, "record.operation", 1)
            reader:show(item, "record.datatype", 1)
            reader.at = reader.at + 6
        elseif has_bit(present, place - 1) then
            reader:show(item, "record." .. name, 8)
        end
    end
    if length > 0 then reader:show(item, "record.payload", length) end
    return kind
end

---@class Header
---@field flags integer
---@field acks table<integer, integer> By lane.
---@field fragment string The lane and the number, in words.

---@param reader Reader
---@param tree TreeItem
---@param number string What the place of the sequence number holds.
---@return Header?
local function header(reader, tree, number)
    if not reader:has(HEADER - PREFIX) then return nil end
    local range, item = reader:show(tree, "flags", 1)
    for _, flag in ipairs(FLAGS) do
        item:add(fields[flag[1]], range)
    end
    local flags = range:le_uint()
    reader:show(tree, "congestion", 1)
    reader:show(tree, "grant", 2)
    local seq = reader:show(tree, number, 4):le_uint()
    local requests = reader:show(tree, "ack.requests", 4):le_uint()
    local replies = reader:show(tree, "ack.replies", 4):le_uint()
    reader:show(tree, "stamp", 4)
    reader:show(tree, "echo", 4)
    local fragment = string.format("%s %.0f", has_bit(flags, REPLY) and "reply" or "request", seq)
    if has_bit(flags, REPEAT) then
        item:add_proto_expert_info(experts.repeated)
        fragment = fragment .. " again"
    end
    return { flags = flags, acks = { [0] = requests, replies }, fragment = fragment }
end

---Each shows what follows the prefix, and sums it up. Nil says that it is malformed.
---@type table<string, fun(reader: Reader, tree: TreeItem): string?>
local bodies = {}

function bodies.Hello(reader, tree)
    if not reader:has(HANDSHAKES[reader.version] - PREFIX) then return nil end
    reader:show(tree, "own_index", 2)
    local longest = reader:show(tree, "longest", 2):le_uint()
    reader:show(tree, "own_token", 4)
    reader:show(tree, "stamp", 4)
    reader:show(tree, "echo", 4)
    if reader.version > 1 then
        reader:show(tree, "life", 4)
        reader:show(tree, "max_window", 2)
    end
    reader:show(tree, "proof", 16)
    if reader.version > 1 then reader:show(tree, "secret_proof", 8) end
    return string.format("packets up to %d bytes", longest)
end

bodies.Welcome, bodies.Confirm, bodies.Ready = bodies.Hello, bodies.Hello, bodies.Hello

function bodies.Reset(reader, tree)
    return reader:has(1) and REASONS[reader:show(tree, "reason", 1):le_uint()] or nil
end

function bodies.Data(reader, tree)
    local head, first, count = header(reader, tree, "seq"), nil, 0
    if not head then return nil end
    repeat
        local kind = record(reader, tree)
        if not kind then return nil end
        first, count = first or kind, count + 1
    until not reader:has(1)
    return head.fragment .. ", " .. first .. (count > 1 and string.format(" and %d more", count - 1) or "")
end

function bodies.Piece(reader, tree)
    local head = header(reader, tree, "seq")
    if not head or not reader:has(PIECE_HEADER + 1) then return nil end
    reader:show(tree, "piece.crc", 4)
    reader:show(tree, "piece.length", 2)
    local number = reader:show(tree, "piece.number", 2):le_uint()
    reader:show(tree, "piece.bytes", reader.limit - reader.at)
    return string.format("%d of %s", number, head.fragment)
end

---Each shows what a lane holds past `ack`, by version, and says how many. Nil says that it is malformed.
---@type (fun(reader: Reader, tree: TreeItem, field: userdata, ack: integer): integer?)[]
local holdings = {
    function(reader, tree, field, ack)
        if not reader:has(SPAN / 8) then return nil end
        local range, item = reader:show(tree, "bitmap", SPAN / 8)
        local bytes, held = range:raw(), 0
        for seq = ack, ack + SPAN - 1 do
            if has_bit(bytes:byte(bit.rshift(seq % SPAN, 3) + 1), seq % 8) then
                item:add(field, range, seq % WRAP):set_generated()
                held = held + 1
            end
        end
        return held
    end,
    function(reader, tree, field, ack)
        if not reader:has(1) then return nil end
        local count, item = reader:show(tree, "sack.count", 1)
        local held, reached = 0, 0
        for _ = 1, count:le_uint() do
            if not reader:has(4) then return nil end
            local range = reader:show(item, "sack.start", 2)
            local start, stop = range:le_uint(), reader:show(item, "sack.end", 2):le_uint()
            if start < reached or stop <= start then return nil end
            item:add(field, range, (ack + start) % WRAP):set_generated():append_text(string.format(", and %d more", stop - start - 1))
            held, reached = held + stop - start, stop
        end
        return held
    end,
}

function bodies.Ack(reader, tree)
    local head, held = header(reader, tree, "seq"), 0
    if not head then return nil end
    for lane = 0, 1 do
        if has_bit(head.flags, lane) then
            local count = holdings[reader.version](reader, tree, fields["held." .. LANES[lane]], head.acks[lane])
            if not count then return nil end
            held = held + count
        end
    end
    return string.format("next request %.0f, next reply %.0f, %d held", head.acks[0], head.acks[1], held)
end

function bodies.Close(reader, tree)
    local head = header(reader, tree, "own_index")
    if head and reader.version > 1 then
        if not reader:has(4) then return nil end
        reader:show(tree, "end", 4)
    end
    return head and string.format("next request %.0f, next reply %.0f", head.acks[0], head.acks[1])
end

---@param packet Tvb
---@param pinfo Pinfo
---@param root TreeItem
---@return integer taken
local function dissect(packet, pinfo, root)
    if packet:len() < PREFIX + CRC then return 0 end
    local is_whole, tree = packet:len() == packet:reported_len(), root:add(protocol, packet())
    local limit = math.min(packet:len(), packet:reported_len() - CRC)
    local reader = setmetatable({ packet = packet, at = 0, limit = limit }, Reader)
    reader.version = reader:show(tree, "version", 1):le_uint()
    local kind = KINDS[reader:show(tree, "kind", 1):le_uint()]
    reader:show(tree, "index", 2)
    reader:show(tree, "token", 4)

    local summary = "of another version"
    if HANDSHAKES[reader.version] or kind == "Reset" then summary = kind and bodies[kind](reader, tree) end
    if not summary then tree:add_proto_expert_info(is_whole and experts.short or experts.cut) end
    if is_whole then
        local item = tree:add_le(fields.crc, packet(limit))
        if not has_right_crc(packet) then item:add_proto_expert_info(experts.crc) end
    end
    pinfo.cols.protocol = "barewire"
    pinfo.cols.info = (kind or "Unknown") .. (summary and ": " .. summary or "")
    return packet:len()
end

---Any port may be in use, so a flow is known by the first of its packets that has a right CRC.
---@param packet Tvb
---@param pinfo Pinfo
---@param root TreeItem
---@return boolean
local function recognise(packet, pinfo, root)
    local is_plausible = packet:len() > PREFIX + CRC and HANDSHAKES[packet(0, 1):le_uint()]
    if not (is_plausible and KINDS[packet(1, 1):le_uint()] and has_right_crc(packet)) then return false end
    pinfo.conversation = protocol
    return dissect(packet, pinfo, root) > 0
end

protocol.dissector = dissect
protocol:register_heuristic("udp", recognise)
DissectorTable.get("udp.port"):add_for_decode_as(protocol)
