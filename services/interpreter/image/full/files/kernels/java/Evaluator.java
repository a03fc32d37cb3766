import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.lang.foreign.*;
import java.util.*;
import java.util.stream.*;
import jdk.jshell.*;
import sun.misc.Signal;

/** Runs a Java kernel's cells in JShell. kernel/java.ts describes what it reads and answers. */
public class Evaluator {
  static final String PACKAGES =
      "io math net nio.file time util util.concurrent util.function util.regex util.stream";
  static final List<String> NO_VALUE = List.of("done");

  /** Cells run in this JVM, so that they have its stdout and its variables. */
  static final JShell shell = JShell.builder().executionEngine("local").build();

  /** Why a cell stopped, in Jupyter's terms. */
  static class Failure extends Exception {
    final List<String> answer;

    Failure(String name, String value, String traceback) {
      answer = List.of("error", name, value, traceback);
    }
  }

  public static void main(String[] args) throws Throwable {
    var requests = new BufferedReader(new FileReader(descriptor(3)));
    var answers = new PrintStream(new FileOutputStream(descriptor(3)), true);
    var streams = List.of(unbuffered(FileDescriptor.out), unbuffered(FileDescriptor.err));
    System.setOut(streams.get(0));
    System.setErr(streams.get(1));
    System.getenv().forEach(System.getProperties()::putIfAbsent);
    Signal.handle(new Signal("INT"), signal -> shell.stop());
    for (var name : PACKAGES.split(" ")) shell.eval("import java." + name + ".*;");

    for (String line; (line = requests.readLine()) != null; ) {
      var fields = Stream.of(line.split(" ", -1)).map(Evaluator::decode).toList();
      setVariables(parseVariables(fields.get(1)));
      var before = setVariables(parseVariables(fields.get(2)));
      List<String> answer;
      try {
        answer = runCell(fields.get(0));
      } catch (Failure failure) {
        answer = failure.answer;
      }
      setVariables(before);
      for (var stream : streams) stream.print("\0" + args[0]);
      answers.println(answer.stream().map(Evaluator::encode).collect(Collectors.joining(" ")));
    }
  }

  /** Runs each snippet. The last one gives the cell's value, if it is an expression. */
  static List<String> runCell(String code) throws Failure {
    var answer = NO_VALUE;
    while (true) {
      var next = shell.sourceCodeAnalysis().analyzeCompletion(code);
      if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) return answer;
      // The compiler says what is wrong with code that does not end.
      answer = runSnippet(next.source() == null ? code : next.source());
      code = next.source() == null ? "" : next.remaining();
    }
  }

  static List<String> runSnippet(String source) throws Failure {
    var answer = NO_VALUE;
    // `int a, b;` has an event for each. Those with a cause are about earlier snippets.
    for (var event : shell.eval(source)) {
      if (event.causeSnippet() == null) answer = answerTo(event);
    }
    return answer;
  }

  static List<String> answerTo(SnippetEvent event) throws Failure {
    var snippet = event.snippet();
    var value = event.value();
    if (event.exception() != null) throw failureOf(event.exception());
    if (event.status() == Snippet.Status.REJECTED) throw rejectionOf(snippet);
    // JShell gives no other sign of code that it has stopped.
    if (snippet.subKind().isExecutable() && event.status() == Snippet.Status.VALID && value == null) {
      throw new Failure("Interrupted", "The code was interrupted", "");
    }
    return switch (snippet.subKind()) {
      case TEMP_VAR_EXPRESSION_SUBKIND, VAR_VALUE_SUBKIND, OTHER_EXPRESSION_SUBKIND -> {
        // JShell writes a string as a literal.
        var isString = value.startsWith("\"") && typeOf(snippet).equals("String");
        yield List.of("value", isString ? value.translateEscapes() : value);
      }
      default -> NO_VALUE;
    };
  }

  static String typeOf(Snippet snippet) {
    return snippet instanceof VarSnippet variable
        ? variable.typeName()
        : ((ExpressionSnippet) snippet).typeName();
  }

  static Failure rejectionOf(Snippet snippet) {
    var errors = shell.diagnostics(snippet).filter(Diag::isError).map(each -> each.getMessage(null));
    var message = errors.collect(Collectors.joining("\n"));
    return new Failure("CompilationError", message, snippet.source().strip() + "\n" + message);
  }

  static Failure failureOf(JShellException exception) {
    if (exception instanceof UnresolvedReferenceException unresolved) {
      var snippet = unresolved.getSnippet();
      var missing = shell.unresolvedDependencies(snippet).collect(Collectors.joining(", "));
      var message = snippet.name() + " needs what is not declared: " + missing;
      return new Failure("UnresolvedReference", message, message);
    }
    var name = ((EvalException) exception).getExceptionClassName();
    return new Failure(name, Objects.toString(exception.getMessage(), ""), traceOf(exception));
  }

  static String traceOf(Throwable thrown) {
    var name = thrown instanceof EvalException e ? e.getExceptionClassName() : thrown.getClass().getName();
    var trace = new StringBuilder(thrown.getMessage() == null ? name : name + ": " + thrown.getMessage());
    for (var frame : thrown.getStackTrace()) trace.append("\n\tat ").append(frame);
    if (thrown.getCause() != null) trace.append("\nCaused by: ").append(traceOf(thrown.getCause()));
    return trace.toString();
  }

  static Map<String, String> parseVariables(String entries) {
    return Stream.of(entries.split("\0"))
        .filter(entry -> !entry.isEmpty())
        .map(entry -> entry.split("=", 2))
        .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]));
  }

  /**
   * Sets each variable, or removes it for null, and returns what they were. Java has three places
   * for one: the copy behind System.getenv, libc's own for child processes, and the system
   * properties, where code that was written for E2B looks.
   */
  @SuppressWarnings("unchecked")
  static Map<String, String> setVariables(Map<String, String> variables) throws Throwable {
    var wrapped = System.getenv().getClass().getDeclaredField("m");
    wrapped.setAccessible(true);
    var copy = (Map<String, String>) wrapped.get(System.getenv());

    var before = new HashMap<String, String>();
    for (var name : variables.keySet()) {
      var value = variables.get(name);
      before.put(name, value == null ? copy.remove(name) : copy.put(name, value));
      if (value == null) System.clearProperty(name);
      else System.setProperty(name, value);
      setNativeVariable(name, value);
    }
    return before;
  }

  static void setNativeVariable(String name, String value) throws Throwable {
    var linker = Linker.nativeLinker();
    var symbol = linker.defaultLookup().find(value == null ? "unsetenv" : "putenv").orElseThrow();
    var signature = FunctionDescriptor.of(ValueLayout.JAVA_INT, ValueLayout.ADDRESS);
    // putenv keeps the string, so it is never freed.
    var argument = Arena.global().allocateUtf8String(value == null ? name : name + "=" + value);
    linker.downcallHandle(symbol, signature).invoke(argument);
  }

  static FileDescriptor descriptor(int number) throws ReflectiveOperationException {
    var constructor = FileDescriptor.class.getDeclaredConstructor(int.class);
    constructor.setAccessible(true);
    return constructor.newInstance(number);
  }

  static PrintStream unbuffered(FileDescriptor descriptor) {
    return new PrintStream(new FileOutputStream(descriptor), true, UTF_8);
  }

  static String decode(String field) {
    return new String(Base64.getDecoder().decode(field), UTF_8);
  }

  static String encode(String text) {
    return Base64.getEncoder().encodeToString(text.getBytes(UTF_8));
  }
}
