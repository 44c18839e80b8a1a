# Classifies each argument after the folder of a native export, through Ruby's own FFI.
#
#     ruby classify.rb EXPORT "a quiet triumph"
require "fiddle/import"

FOLDER, *texts = ARGV

module Decoct
  extend Fiddle::Importer
  dlload File.expand_path(Dir["*decoct.{so,dylib,dll}", base: FOLDER].first, FOLDER)
  extern "const char *decoct_error(int)"
  extern "int decoct_open(const char *, void *)"
  extern "int decoct_session_new(void *, void *)"
  extern "int decoct_predict(void *, const char *, size_t, void *)"
  Answer = struct [
    "double score", "double familiarity", "char *label", "void *outputs", "void *chosen", "void *scores",
    "int count", "int index", "int blank", "int trusted", "int truncated"
  ]
end

def check(status)
  abort Decoct.decoct_error(status).to_s unless status.zero?
end

model, session = Array.new(2) { Fiddle::Pointer.malloc(Fiddle::SIZEOF_VOIDP) }
check Decoct.decoct_open(File.join(FOLDER, "model.decoct"), model)
check Decoct.decoct_session_new(model.ptr, session)
answer = Decoct::Answer.malloc
texts.each do |text|
  check Decoct.decoct_predict(session.ptr, text, text.bytesize, answer)
  label = answer.label.null? ? "" : answer.label.to_s
  puts format("%s\t%.6f\t%s", label, answer.score, answer.trusted.zero? ? "" : "trusted")
end
